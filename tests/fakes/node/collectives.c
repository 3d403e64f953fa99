// NCCL's calls that queue work, and its registration of the buffers that a graph captures.
#include "nccl.h"

// GROUP_MAX_RECLAIM_STEPS in NCCL's group.cc.
enum { RECLAIM_STEPS = 10 };

// As in NCCL, an address alone finds a registration, even if its allocation has been freed since.
static Registration *register_for_graph(Communicator *communicator, u64 address) {
    Registration *unused = NULL, *all = communicator->registrations;
    for (Registration *own = all; own < all + MAX_REGISTRATIONS; own++) {
        if (own->graphs + own->unreclaimed == 0) unused = own;
        else if (own->base == base_of(address)) return own->graphs++, own;
    }
    if (!unused) abort();
    *unused = (Registration){base_of(address), serial_of(address), 1};
    return unused;
}

static void forget(Work *work) {
    for (int at = 0; at < 2; at++) {
        Registration *registration = ((Operation *)work)->registrations[at];
        if (!registration) continue;
        registration->graphs--;
        registration->unreclaimed++;
    }
}

static void reclaim(Communicator *communicator) {
    if (communicator->calls_since_reclaim++ < RECLAIM_STEPS) return;
    communicator->calls_since_reclaim = 0;
    for (int at = 0; at < MAX_REGISTRATIONS; at++) communicator->registrations[at].unreclaimed = 0;
}

static int queue(Operation operation, Stream *stream) {
    LOCKED;
    Communicator *communicator = operation.communicator;
    int gpu = communicator->gpu, root = operation.call.root;
    if (stream->gpu != gpu) return fail(INVALID_ARGUMENT, "the stream is another device's");
    if (root < 0 || root >= communicator->ranks) return fail(INVALID_ARGUMENT, "the root is out of range");
    if (check_access(gpu, operation.send, send_bytes(&operation))
        || check_access(gpu, operation.receive, receive_bytes(&operation)))
        return fail(INVALID_ARGUMENT, "a buffer is too small");
    if (stream->is_capturing && operation.call.count > 0) {
        operation.registrations[0] = register_for_graph(communicator, operation.send);
        operation.registrations[1] = register_for_graph(communicator, operation.receive);
    }
    reclaim(communicator);
    operation.work = (Work){run_operation, forget};
    return queue_work(stream, memcpy(malloc(sizeof operation), &operation, sizeof operation));
}

#define BUFFERS u64 send, u64 receive, size_t count, int dtype
#define WHERE Communicator *communicator, Stream *stream
#define QUEUE(collective, reduction, root) \
    queue((Operation){{0}, communicator, {count, collective, dtype, reduction, root}, send, receive}, stream)

int ncclAllReduce(BUFFERS, int reduction, WHERE) { return QUEUE(ALL_REDUCE, reduction, 0); }
int ncclReduceScatter(BUFFERS, int reduction, WHERE) { return QUEUE(REDUCE_SCATTER, reduction, 0); }
int ncclReduce(BUFFERS, int reduction, int root, WHERE) { return QUEUE(REDUCE, reduction, root); }
int ncclAllGather(BUFFERS, WHERE) { return QUEUE(ALL_GATHER, COPY, 0); }
int ncclBroadcast(BUFFERS, int root, WHERE) { return QUEUE(BROADCAST, COPY, root); }

#if NCCL_VERSION >= 22800
int ncclAlltoAll(BUFFERS, WHERE) { return QUEUE(ALL_TO_ALL, COPY, 0); }
int ncclGather(BUFFERS, int root, WHERE) { return QUEUE(GATHER, COPY, root); }
int ncclScatter(BUFFERS, int root, WHERE) { return QUEUE(SCATTER, COPY, root); }
#endif

int ncclGetVersion(int *version) { return *version = NCCL_VERSION, 0; }

// Only groups of sends and receives are simulated: all of one size, and one of each for a peer at most.
static __thread struct { Operation operation; Stream *stream; bool is_open; int error; } group;

int ncclGroupStart(void) {
    memset(&group, 0, sizeof group);
    return group.is_open = true, 0;
}

static int post(Messages *messages, u64 buffer, size_t count, int dtype, int peer, WHERE) {
    Call call = {count, SEND_RECEIVE, dtype, COPY};
    if (peer < 0 || peer >= communicator->ranks) return group.error = fail(INVALID_ARGUMENT, "the peer is out of range");
    bool differs = group.stream && memcmp(&call, &group.operation.call, sizeof call);
    if (!group.is_open || differs || peer >= MAX_PEERS || messages->of_peer[peer])
        return group.error = fail(INVALID_USAGE, "such a group is not simulated");
    group.operation.communicator = communicator;
    group.operation.call = call;
    group.stream = stream;
    messages->of_peer[peer] = buffer;
    messages->start = messages->start ? MIN(messages->start, buffer) : buffer;
    messages->end = MAX(messages->end, buffer + count * format_of(dtype).bytes);
    return 0;
}

int ncclSend(u64 buffer, size_t count, int dtype, int peer, WHERE) {
    return post(&group.operation.sends, buffer, count, dtype, peer, communicator, stream);
}

int ncclRecv(u64 buffer, size_t count, int dtype, int peer, WHERE) {
    return post(&group.operation.receives, buffer, count, dtype, peer, communicator, stream);
}

int ncclGroupEnd(void) {
    group.is_open = false;
    if (group.error || !group.stream) return group.error;
    group.operation.send = group.operation.sends.start;
    group.operation.receive = group.operation.receives.start;
    return queue(group.operation, group.stream);
}
