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
int ncclAlltoAll(BUFFERS, WHERE) { return QUEUE(ALL_TO_ALL, COPY, 0); }
int ncclBroadcast(BUFFERS, int root, WHERE) { return QUEUE(BROADCAST, COPY, root); }
int ncclGather(BUFFERS, int root, WHERE) { return QUEUE(GATHER, COPY, root); }
int ncclScatter(BUFFERS, int root, WHERE) { return QUEUE(SCATTER, COPY, root); }

// The only group that is simulated is one send and one receive on every rank.
static __thread struct { Operation operation; Stream *stream; int sends, receives; } group;

int ncclGroupStart(void) { return memset(&group, 0, sizeof group), 0; }

int ncclSend(u64 send, size_t count, int dtype, int peer, WHERE) {
    group.operation.communicator = communicator;
    group.operation.call = (Call){count, SEND_RECEIVE, dtype, COPY};
    group.operation.send = send;
    group.operation.sends_to = peer;
    group.stream = stream;
    return group.sends++, 0;
}

int ncclRecv(u64 receive, size_t count, int dtype, int peer, WHERE) {
    group.operation.receive = receive;
    group.operation.receives_from = peer;
    return group.receives++, 0;
}

int ncclGroupEnd(void) {
    if (group.sends != 1 || group.receives != 1) return fail(INVALID_USAGE, "such a group is not simulated");
    return queue(group.operation, group.stream);
}
