// Makes the mistakes that the simulated libraries must refuse, and prints each that they let pass.
#include <sys/wait.h>
#include <unistd.h>

#include "nccl.h"

typedef struct { char name[128]; } UniqueId;
int cuInit(unsigned), cuCtxSetCurrent(long), cuCtxEnablePeerAccess(long, unsigned);
int cuStreamCreate(Stream **, unsigned), cuStreamSynchronize(Stream *);
int cuEventCreate(void **, unsigned), cuEventRecord(void *, Stream *);
int cuMemcpyAsync(u64, u64, size_t, Stream *);
int ncclGetUniqueId(UniqueId *), ncclCommInitRank(Communicator **, int, UniqueId, int);
int ncclAllReduce(u64, u64, size_t, int, int, Communicator *, Stream *);

enum { BYTES = 4096, FLOAT32 = 7 };
static int failures;

static void expect(const char *what, u64 found, u64 wanted) {
    if (found == wanted) return;
    printf("%s: got %lu, and not %lu\n", what, found, wanted);
    failures++;
}

typedef struct { Stream *stream; void *event; u64 buffer; } Gpu;

// It leaves that GPU's context current.
static Gpu open_gpu(int index) {
    Gpu gpu;
    cuCtxSetCurrent(index + 1);
    expect("a stream", cuStreamCreate(&gpu.stream, 0), 0);
    expect("an event", cuEventCreate(&gpu.event, 0), 0);
    expect("a buffer", cuMemAlloc_v2(&gpu.buffer, BYTES), 0);
    return gpu;
}

static void misuse_the_driver(void) {
    Gpu other = open_gpu(1), own = open_gpu(0);
    expect("a copy without peer access", cuMemcpyAsync(own.buffer, other.buffer, BYTES, own.stream), PEER_NOT_ENABLED);
    expect("enabling peer access", cuCtxEnablePeerAccess(2, 0), 0);
    expect("a copy with peer access", cuMemcpyAsync(own.buffer, other.buffer, BYTES, own.stream), 0);
    expect("a copy past the buffer", cuMemcpyAsync(own.buffer + 1, other.buffer, BYTES, own.stream), ILLEGAL_ADDRESS);
    expect("another context's event", cuEventRecord(other.event, own.stream), INVALID_HANDLE);
    expect("another context's stream", cuEventRecord(other.event, other.stream), INVALID_HANDLE);

    u64 half = (u64)gpu_number(0, "memory_mib") << 19, first, second;
    expect("half of the memory", cuMemAlloc_v2(&first, half), 0);
    expect("more memory than the card has", cuMemAlloc_v2(&second, half), OUT_OF_MEMORY);
    expect("freeing", cuMemFree_v2(first), 0);
    expect("freeing twice", cuMemFree_v2(first), INVALID_VALUE);
    expect("half of the memory again", cuMemAlloc_v2(&second, half), 0);
    expect("the freed address", second, first);
}

static void disagree_on_a_collective(UniqueId id, int rank) {
    Gpu gpu = open_gpu(rank);
    Communicator *communicator;
    expect("joining", ncclCommInitRank(&communicator, 2, id, rank), 0);
    ncclAllReduce(gpu.buffer, gpu.buffer, 8, FLOAT32, SUM, communicator, gpu.stream);
    cuStreamSynchronize(gpu.stream);
    expect("the same collective", communicator->error, 0);
    ncclAllReduce(gpu.buffer, gpu.buffer, 8 + rank, FLOAT32, SUM, communicator, gpu.stream);
    cuStreamSynchronize(gpu.stream);
    expect("different counts", communicator->error, INVALID_USAGE);
}

int main(void) {
    UniqueId id;
    int status = 0;
    cuInit(0);
    ncclGetUniqueId(&id);
    int rank = fork() == 0;
    disagree_on_a_collective(id, rank);
    if (rank == 0) misuse_the_driver(), wait(&status);
    return failures > 0 || status != 0;
}
