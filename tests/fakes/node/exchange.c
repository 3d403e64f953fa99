// Running a collective. Calls that are queued back to back are all timed and compared between
// ranks, but the ranks meet only once for them, and only the last call moves data.
#include <unistd.h>

#include "nccl.h"

// With many ranks, fewer sizes count as small.
enum { MAX_BYTES_OF_ALL_RANKS = 8 * SMALL };

Format format_of(int dtype) {
    static const Format FORMATS[] = {{1, 0, 0, 1},  {1, 0, 0, 0},   {4, 0, 0, 1}, {4, 0, 0, 0},
                                     {8, 0, 0, 1},  {8, 0, 0, 0},   {2, 5, 10, 1}, {4, 8, 23, 1},
                                     {8, 11, 52, 1}, {2, 8, 7, 1}, {1, 4, 3, 1}, {1, 5, 2, 1}};
    return FORMATS[dtype];
}

static u64 chunk_bytes(const Operation *operation) {
    return operation->call.count * format_of(operation->call.dtype).bytes;
}

u64 send_bytes(const Operation *operation) {
    Collective collective = operation->call.collective;
    if (collective == SEND_RECEIVE) return operation->sends.end - operation->sends.start;
    bool is_divided = collective == REDUCE_SCATTER || collective == SCATTER || collective == ALL_TO_ALL;
    return chunk_bytes(operation) * (is_divided ? operation->communicator->ranks : 1);
}

u64 receive_bytes(const Operation *operation) {
    Collective collective = operation->call.collective;
    if (collective == SEND_RECEIVE) return operation->receives.end - operation->receives.start;
    bool is_joined = collective == ALL_GATHER || collective == GATHER || collective == ALL_TO_ALL;
    return chunk_bytes(operation) * (is_joined ? operation->communicator->ranks : 1);
}

static const Offer *offer_of(const Communicator *communicator, int rank) {
    return &communicator->shared->ranks[rank].offers[(communicator->meetings - 1) % 2];
}

static void make_offer(const Operation *operation) {
    Communicator *communicator = operation->communicator;
    Offer *offer = &communicator->shared->ranks[communicator->rank].offers[communicator->meetings % 2];
    u64 bytes = send_bytes(operation), length = bytes;
    offer->digest = communicator->digest;
    offer->sends = operation->sends;
    if (bytes <= SMALL && bytes * communicator->ranks <= MAX_BYTES_OF_ALL_RANKS) {
        offer->content = (Content){.kind = STORED};
        read_memory(operation->send, offer->bytes, bytes);
        return;
    }
    offer->content = content_at(operation->send, &length);
    if (offer->content.kind != STORED && length == bytes) return;
    if (bytes > SMALL) offer->content = (Content){.kind = GARBAGE};
    else offer->content = (Content){.kind = STORED}, read_memory(operation->send, offer->bytes, bytes);
}

// A bit flips on the way between two GPUs of the node whose description says so.
static void spoil(const Operation *operation, int source, u64 to) {
    const Communicator *communicator = operation->communicator;
    const Member *from = &communicator->shared->ranks[source].member;
    if (!strcmp(from->host, node_name()) && flips(from->gpu, communicator->gpu)) flip_bit(to, chunk_bytes(operation));
}

static void take(const Operation *operation, int source, u64 offset, u64 to) {
    const Offer *offer = offer_of(operation->communicator, source);
    if (offer->content.kind == STORED) write_memory(to, offer->bytes + offset, chunk_bytes(operation));
    else fill_memory(to, advanced(offer->content, offset), chunk_bytes(operation));
    spoil(operation, source, to);
}

// The reduction of large buffers is known only if each rank gave its own part of one set of inputs.
static Content reduced_content(const Operation *operation) {
    const Communicator *communicator = operation->communicator;
    Content result = offer_of(communicator, 0)->content;
    Format format = format_of(operation->call.dtype);
    bool is_known = result.operands.ranks == (u32)communicator->ranks
                    && !memcmp(&result.operands.format, &format, sizeof format);
    for (int rank = 0; rank < communicator->ranks; rank++) {
        const Content *input = &offer_of(communicator, rank)->content;
        is_known &= input->kind == INPUT && input->rank == (u32)rank && input->position == result.position
                    && !memcmp(&input->operands, &result.operands, sizeof(Operands));
    }
    result.kind = is_known ? REDUCED : GARBAGE;
    result.reduction = operation->call.reduction;
    return result;
}

static void take_reduction(const Operation *operation, u64 offset) {
    const Communicator *communicator = operation->communicator;
    Format format = format_of(operation->call.dtype);
    u64 bytes = chunk_bytes(operation), inputs[communicator->ranks];
    if (offer_of(communicator, 0)->content.kind == STORED) {
        char result[SMALL];
        for (u64 at = 0; at < bytes; at += format.bytes) {
            for (int rank = 0; rank < communicator->ranks; rank++) {
                inputs[rank] = 0;
                memcpy(&inputs[rank], offer_of(communicator, rank)->bytes + offset + at, format.bytes);
            }
            u64 bits = reduce(format, operation->call.reduction, inputs, communicator->ranks);
            memcpy(result + at, &bits, format.bytes);
        }
        write_memory(operation->receive, result, bytes);
    } else {
        fill_memory(operation->receive, advanced(reduced_content(operation), offset), bytes);
    }
    for (int rank = 0; rank < communicator->ranks; rank++) spoil(operation, rank, operation->receive);
}

static void take_messages(const Operation *operation) {
    const Communicator *communicator = operation->communicator;
    for (int peer = 0; peer < MIN(communicator->ranks, MAX_PEERS); peer++) {
        const Messages *sends = &offer_of(communicator, peer)->sends;
        u64 to = operation->receives.of_peer[peer];
        if (to) take(operation, peer, sends->of_peer[communicator->rank] - sends->start, to);
    }
}

static void receive(const Operation *operation) {
    const Communicator *communicator = operation->communicator;
    Collective collective = operation->call.collective;
    int root = operation->call.root;
    u64 chunk = chunk_bytes(operation), own = communicator->rank * chunk, to = operation->receive;
    if ((collective == REDUCE || collective == GATHER) && communicator->rank != root) return;
    switch (collective) {
    case ALL_REDUCE: case REDUCE: return take_reduction(operation, 0);
    case REDUCE_SCATTER: return take_reduction(operation, own);
    case BROADCAST: return take(operation, root, 0, to);
    case SCATTER: return take(operation, root, own, to);
    case SEND_RECEIVE: return take_messages(operation);
    case ALL_GATHER: case GATHER: case ALL_TO_ALL:
        for (int rank = 0; rank < communicator->ranks; rank++)
            take(operation, rank, collective == ALL_TO_ALL ? own : 0, to + rank * chunk);
    }
}

static bool ranks_agree(const Operation *operation) {
    const Communicator *communicator = operation->communicator;
    for (int rank = 0; rank < communicator->ranks; rank++) {
        const Offer *offer = offer_of(communicator, rank);
        if (offer->digest != communicator->digest) return false;
        if (operation->call.collective != SEND_RECEIVE) continue;
        if (!offer->sends.of_peer[communicator->rank] != !operation->receives.of_peer[rank]) return false;
    }
    return true;
}

// Through a stale registration, peers write to memory that is no longer this buffer's.
static bool is_stale(const Operation *operation) {
    const Registration *registration = operation->registrations[1];
    return registration && operation->communicator->ranks > 1 && registration->serial != serial_of(operation->receive);
}

double run_operation(Work *work, bool is_last) {
    const Operation *operation = (Operation *)work;
    Communicator *communicator = operation->communicator;
    for (size_t at = 0; at < sizeof(Call); at++)
        communicator->digest = (communicator->digest ^ ((unsigned char *)&operation->call)[at]) * 0x100000001B3ull;
    if (is_last) {
        while (gpu_is(communicator->gpu, "nccl", "hangs")) pause();
        make_offer(operation);
        meet(communicator);
        if (!ranks_agree(operation)) communicator->error = fail(INVALID_USAGE, "the ranks disagree on a collective");
        else if (is_stale(operation)) refuse(0, "the buffer's address is still registered for one that was freed");
        else receive(operation);
    }
    u64 bytes = MAX(send_bytes(operation), receive_bytes(operation));
    return collective_seconds(communicator, operation->call.collective, bytes);
}
