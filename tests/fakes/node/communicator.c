// NCCL's communicators.
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "nccl.h"

typedef struct { char name[128]; } UniqueId;

static const char *last_error = "";

int fail(int status, const char *why) {
    printf("%s:%d:%d [0] NCCL WARN %s\n", node_name(), getpid(), getpid(), why);
    fflush(stdout);
    last_error = why;
    return status;
}

const char *ncclGetLastError(Communicator *unused) { return last_error; }
const char *ncclGetErrorString(int status) { return status == INVALID_USAGE ? "invalid usage" : "refused by the simulator"; }
int ncclCommGetAsyncError(Communicator *communicator, int *error) { return *error = communicator->error, 0; }

int ncclGetUniqueId(UniqueId *id) {
    static int made;
    memset(id, 0, sizeof *id);
    snprintf(id->name, sizeof id->name, "nccl-%d-%d", getpid(), made++);
    return 0;
}

void meet(Communicator *communicator) {
    _Atomic u32 *arrivals = &communicator->shared->arrivals;
    u32 all = ++communicator->meetings * communicator->ranks, seen = ++*arrivals;
    if (seen == all) syscall(SYS_futex, arrivals, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    while ((seen = *arrivals) < all) syscall(SYS_futex, arrivals, FUTEX_WAIT, seen, NULL, NULL, 0);
}

static size_t shared_bytes(int ranks) { return sizeof(Shared) + ranks * sizeof((Shared *)0)->ranks[0]; }

int ncclCommInitRank(Communicator **made, int ranks, UniqueId id, int rank) {
    int gpu = current_gpu();
    if (gpu == HOST) return fail(CUDA_ERROR, "the thread has no context");
    if (rank < 0 || rank >= ranks) return fail(INVALID_ARGUMENT, "the rank is out of range");
    if (gpu_is(gpu, "nccl", "crashes-at-init")) raise(SIGSEGV);
    while (gpu_is(gpu, "nccl", "hangs-at-init")) pause();

    // The folder above the node's is the one that all nodes share.
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/../%s", node_folder(), id.name);
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || ftruncate(file, shared_bytes(ranks))) return fail(SYSTEM_ERROR, "cannot make the ranks' file");
    Shared *shared = mmap(NULL, shared_bytes(ranks), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (shared == MAP_FAILED) return fail(SYSTEM_ERROR, "cannot map the ranks' file");

    Communicator *communicator = *made = malloc(sizeof **made);
    *communicator = (Communicator){shared, rank, ranks, gpu};
    Member *own = &shared->ranks[rank].member;
    *own = describe_member(gpu);
    meet(communicator);
    if (rank == 0) unlink(path);
    for (int other = 0; other < ranks; other++) {
        const Member *member = &shared->ranks[other].member;
        if (other != rank && member->gpu == gpu && !strcmp(member->host, own->host))
            return fail(INVALID_USAGE, "Duplicate GPU detected");
    }
    return connect_members(communicator);
}

int ncclCommAbort(Communicator *communicator) {
    for (int at = 0; at < MAX_REGISTRATIONS; at++)
        if (communicator->registrations[at].graphs > 0) {
            fail(INVALID_USAGE, "a communicator ended before a graph that captured it, and NCCL would wait for ever");
            abort();
        }
    munmap(communicator->shared, shared_bytes(communicator->ranks));
    return free(communicator), 0;
}

int ncclMemAlloc(u64 *address, size_t bytes) { return cuMemAlloc_v2(address, bytes) ? CUDA_ERROR : 0; }
int ncclMemFree(u64 address) { return cuMemFree_v2(address) ? CUDA_ERROR : 0; }

int ncclCommRegister(Communicator *communicator, u64 address, size_t bytes, u64 *handle) {
    *handle = address;
    return check_access(communicator->gpu, address, bytes) ? INVALID_ARGUMENT : 0;
}

int ncclCommDeregister(Communicator *communicator, u64 handle) {
    return is_allocated(handle) ? 0 : fail(INVALID_USAGE, "a buffer was freed while it was registered");
}
