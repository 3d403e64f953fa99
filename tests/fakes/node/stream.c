// Streams, events, graphs and copies. Work is done when it is queued, and its time is counted.
#include <unistd.h>

#include "clock.h"
#include "cuda.h"

typedef struct { int gpu; bool is_recorded; double time; } Event;

// The latest time that the host has waited for. No work begins before it.
static double now;
static int stream_count;

static void append(Works *works, Work *work) {
    works->items = realloc(works->items, (works->count + 1) * sizeof work);
    works->items[works->count++] = work;
}

void end_work(Stream *stream, double time) {
    stream->owed += time - stream->time;
    stream->time = time;
}

static void run_all(Stream *stream, const Works *works) {
    stream->time = MAX(stream->time, now);
    for (int at = 0; at < works->count; at++)
        end_work(stream, stream->time + works->items[at]->run(works->items[at], at + 1 == works->count));
}

static int run_queued(Stream *stream) {
    if (stream->is_capturing) return refuse(CAPTURE_UNSUPPORTED, "only NCCL's calls can be captured");
    run_all(stream, &stream->queued);
    while (stream->queued.count > 0) free(stream->queued.items[--stream->queued.count]);
    return 0;
}

int begin_work(Stream *stream) {
    if (stream->gpu != current_gpu()) return refuse(INVALID_HANDLE, "the stream is another context's");
    return run_queued(stream);
}

int queue_work(Stream *stream, Work *work) {
    append(stream->is_capturing ? &stream->captured : &stream->queued, work);
    return 0;
}

int cuStreamCreate(Stream **stream, unsigned flags) {
    LOCKED;
    if (current_gpu() == HOST) return refuse(INVALID_CONTEXT, "the thread has no context");
    *stream = calloc(1, sizeof **stream);
    (*stream)->gpu = current_gpu();
    stream_count++;
    clock_advance(0);
    return 0;
}

int cuStreamDestroy_v2(Stream *stream) {
    LOCKED;
    free(stream->queued.items);
    free(stream);
    if (--stream_count == 0) clock_release();
    return 0;
}

int cuStreamSynchronize(Stream *stream) {
    LOCKED;
    TRY(run_queued(stream));
    now = MAX(now, stream->time);
    clock_advance(stream->owed);
    if (number("real_time")) usleep(stream->owed * 1e6);
    stream->owed = 0;
    return 0;
}

int cuStreamQuery(Stream *stream) { return cuStreamSynchronize(stream); }

int cuEventCreate(Event **event, unsigned flags) {
    if (current_gpu() == HOST) return refuse(INVALID_CONTEXT, "the thread has no context");
    *event = calloc(1, sizeof **event);
    (*event)->gpu = current_gpu();
    return 0;
}

int cuEventDestroy_v2(Event *event) { return free(event), 0; }

int cuEventRecord(Event *event, Stream *stream) {
    LOCKED;
    TRY(begin_work(stream));
    if (event->gpu != stream->gpu) return refuse(INVALID_HANDLE, "the event is another context's");
    *event = (Event){stream->gpu, true, stream->time};
    return 0;
}

int cuStreamWaitEvent(Stream *stream, Event *event, unsigned flags) {
    LOCKED;
    TRY(begin_work(stream));
    end_work(stream, MAX(stream->time, event->time));
    return 0;
}

int cuEventElapsedTime(float *milliseconds, Event *start, Event *end) {
    if (start->gpu != end->gpu) return refuse(INVALID_HANDLE, "the events are of two contexts");
    if (!start->is_recorded || !end->is_recorded) return refuse(INVALID_HANDLE, "an event was never recorded");
    return *milliseconds = (end->time - start->time) * 1e3, 0;
}

int cuMemcpyAsync(u64 to, u64 from, size_t bytes, Stream *stream) {
    LOCKED;
    TRY(begin_work(stream));
    if (is_allocated(from)) TRY(check_access(stream->gpu, from, bytes));
    if (is_allocated(to)) TRY(check_access(stream->gpu, to, bytes));
    copy_memory(to, from, bytes);
    if (flips(home_of(from), home_of(to))) flip_bit(to, bytes);
    end_work(stream, arrival(stream->time, home_of(from), home_of(to), bytes));
    return 0;
}

// These two carry a kernel's settings and findings, which no fault spoils.
int cuMemcpyHtoDAsync_v2(u64 to, const void *from, size_t bytes, Stream *stream) {
    LOCKED;
    TRY(begin_work(stream));
    TRY(check_access(stream->gpu, to, bytes));
    return write_memory(to, from, bytes), 0;
}

int cuMemcpyDtoHAsync_v2(void *to, u64 from, size_t bytes, Stream *stream) {
    LOCKED;
    TRY(begin_work(stream));
    TRY(check_access(stream->gpu, from, bytes));
    return read_memory(from, to, bytes), 0;
}

int cuMemsetD8Async(u64 to, unsigned char byte, size_t bytes, Stream *stream) {
    LOCKED;
    TRY(begin_work(stream));
    TRY(check_access(stream->gpu, to, bytes));
    return fill_memory(to, (Content){.kind = REPEATED_BYTE, .byte = byte}, bytes), 0;
}

// A graph and its executable are one object, which lives until both are destroyed.
typedef struct { Works works; int references; } Graph;

int cuStreamBeginCapture_v2(Stream *stream, int mode) {
    LOCKED;
    TRY(begin_work(stream));
    return stream->is_capturing = true, 0;
}

int cuStreamEndCapture(Stream *stream, Graph **graph) {
    *graph = malloc(sizeof **graph);
    **graph = (Graph){stream->captured, 1};
    stream->captured = (Works){0};
    return stream->is_capturing = false, 0;
}

int cuGraphInstantiateWithFlags(Graph **executable, Graph *graph, u64 flags) {
    graph->references++;
    return *executable = graph, 0;
}

int cuGraphUpload(Graph *graph, Stream *stream) { return 0; }

int cuGraphLaunch(Graph *graph, Stream *stream) {
    LOCKED;
    TRY(begin_work(stream));
    return run_all(stream, &graph->works), 0;
}

int cuGraphDestroy(Graph *graph) {
    if (--graph->references > 0) return 0;
    for (int at = 0; at < graph->works.count; at++) {
        graph->works.items[at]->forget(graph->works.items[at]);
        free(graph->works.items[at]);
    }
    free(graph->works.items);
    return free(graph), 0;
}

int cuGraphExecDestroy(Graph *graph) { return cuGraphDestroy(graph); }
