// Preloaded, so that what an engine times on the host does not depend on how busy the host is.
#define _GNU_SOURCE
#include "clock.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

enum { BILLION = 1000000000 };
static __thread bool is_simulated;
// What the thread was last told. A span that began on the real clock ends on the simulated one.
static __thread int64_t nanoseconds;

int clock_gettime(clockid_t clock, struct timespec *now) {
    static int (*real)(clockid_t, struct timespec *);
    if (clock == CLOCK_MONOTONIC && is_simulated) {
        *now = (struct timespec){nanoseconds / BILLION, nanoseconds % BILLION};
        return 0;
    }
    if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
    int status = real(clock, now);
    if (clock == CLOCK_MONOTONIC) nanoseconds = (int64_t)now->tv_sec * BILLION + now->tv_nsec;
    return status;
}

void clock_advance(double seconds) {
    struct timespec now;
    if (nanoseconds == 0) clock_gettime(CLOCK_MONOTONIC, &now);
    is_simulated = true;
    nanoseconds += seconds * BILLION;
}

void clock_release(void) { is_simulated = false; }
