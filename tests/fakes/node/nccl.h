// What the files of the simulated libnccl.so.2 share. Ranks meet in a file that they all map.
#pragma once
#include <stdatomic.h>

#include "cuda.h"

// ncclResult_t.
enum { CUDA_ERROR = 1, SYSTEM_ERROR = 2, INVALID_ARGUMENT = 4, INVALID_USAGE = 5 };

typedef enum { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, BROADCAST, REDUCE, ALL_TO_ALL, GATHER, SCATTER, SEND_RECEIVE } Collective;

// What all ranks must agree on.
typedef struct { u64 count; int collective, dtype, reduction, root; } Call;

// What a rank says of itself when it joins.
typedef struct {
    char host[64];
    int gpu, nics;
    // The share of a sound GPU's NVLinks or PCIe that it has, and what its node's NICs carry in GB/s.
    double share, network;
} Member;

// A group's sends or its receives: the buffer for each peer, or 0, and the range that holds them all.
enum { MAX_PEERS = 32 };
typedef struct { u64 of_peer[MAX_PEERS], start, end; } Messages;

// What a rank brings to a meeting: its calls since the last one, and the data that the last call sends.
typedef struct {
    u64 digest;
    Messages sends;
    Content content;
    char bytes[SMALL];
} Offer;

// A rank can be one meeting ahead of another, so it has two offers.
typedef struct {
    _Atomic u32 arrivals;
    struct { Member member; Offer offers[2]; } ranks[];
} Shared;

typedef struct { u64 base, serial; int graphs, unreclaimed; } Registration;
enum { MAX_REGISTRATIONS = 64 };

typedef struct {
    Shared *shared;
    int rank, ranks, gpu, error;
    u32 meetings;
    u64 digest;
    // The bus bandwidth in GB/s of a large all-reduce, and of the other collectives.
    double all_reduce_rate, ring_rate, latency;
    int calls_since_reclaim;
    Registration registrations[MAX_REGISTRATIONS];
} Communicator;

typedef struct {
    Work work;
    Communicator *communicator;
    Call call;
    u64 send, receive;
    Messages sends, receives;
    // Those of the two buffers, if a graph captured the call.
    Registration *registrations[2];
} Operation;

// communicator.c
int fail(int status, const char *why);
// Waits until every rank has called this as often as the caller has.
void meet(Communicator *communicator);

// fabric.c
Member describe_member(int gpu);
// Works out the communicator's rates from its members, and logs its transport.
int connect_members(Communicator *communicator);
double collective_seconds(const Communicator *communicator, Collective collective, u64 bytes);

// collectives.c
int ncclGetVersion(int *version);

// exchange.c
Format format_of(int dtype);
u64 send_bytes(const Operation *operation);
u64 receive_bytes(const Operation *operation);
double run_operation(Work *work, bool is_last);
