// Copies a buffer of argv[1] bytes until 1 GiB have moved, and prints the rate by the wall clock.
// Built with -DEXTRA_PERCENT=15, it makes 15% more copies than it counts, and so takes 15% longer.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    size_t size = strtoul(argv[1], NULL, 10), total = (size_t)1 << 30;
    char *from = malloc(size), *to = malloc(size);
    if (!from || !to) return 1;
    memset(from, 1, size);
    memset(to, 2, size);
    void *(*volatile copy)(void *, const void *, size_t) = memcpy;

    double began = now();
    for (size_t left = total + total * EXTRA_PERCENT / 100; left > 0;) {
        size_t length = left < size ? left : size;
        copy(to, from, length);
        left -= length;
    }
    printf("speed: %.4f GB/s\n", total / (now() - began) / 1e9);
    return memcmp(to, from, size) != 0;
}
