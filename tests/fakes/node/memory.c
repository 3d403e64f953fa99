// Allocations, and what each range of them holds. Pages are touched only by small writes.
#include <sys/mman.h>

#include "cuda.h"

// It runs from `start` to the next extent's.
typedef struct { u64 start; Content content; } Extent;

typedef struct {
    u64 base, bytes, reserved, serial;
    int home;
    bool is_live, is_managed;
    Extent *extents;
    size_t count;
} Allocation;

enum { MAX_ALLOCATIONS = 4096, GRANULE = 2 << 20, CONTEXT_BYTES = 512 << 20 };
static Allocation allocations[MAX_ALLOCATIONS];
static int allocation_count;
static u64 used[MAX_GPUS], serials;

static Allocation *find(u64 address) {
    for (Allocation *own = allocations; own < allocations + allocation_count; own++)
        if (own->is_live && address >= own->base && address < own->base + own->bytes) return own;
    return NULL;
}

bool is_allocated(u64 address) { return find(address); }
int home_of(u64 address) { return find(address) ? find(address)->home : HOST; }
u64 base_of(u64 address) { return find(address) ? find(address)->base : 0; }
u64 serial_of(u64 address) { return find(address) ? find(address)->serial : 0; }

int check_access(int gpu, u64 address, u64 bytes) {
    if (bytes == 0) return 0;
    Allocation *own = find(address);
    if (!own || address + bytes > own->base + own->bytes)
        return refuse(ILLEGAL_ADDRESS, "the range is not within one allocation");
    if (own->home != HOST && own->home != gpu && !own->is_managed && !peer_is_enabled(gpu, own->home))
        return refuse(PEER_NOT_ENABLED, "peer access was not enabled");
    return 0;
}

int cuMemGetInfo_v2(size_t *available, size_t *total) {
    if (current_gpu() == HOST) return refuse(INVALID_CONTEXT, "the thread has no context");
    *total = (size_t)gpu_number(current_gpu(), "memory_mib") << 20;
    *available = *total - CONTEXT_BYTES - used[current_gpu()];
    return 0;
}

// As the driver does, it hands out a freed address again.
static Allocation *reserve(u64 reserved) {
    for (Allocation *own = allocations; own < allocations + allocation_count; own++)
        if (!own->is_live && own->reserved == reserved) return own;
    void *base = mmap(NULL, reserved, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED || allocation_count == MAX_ALLOCATIONS) return NULL;
    madvise(base, reserved, MADV_NOHUGEPAGE);
    allocations[allocation_count] = (Allocation){.base = (u64)base, .reserved = reserved};
    return &allocations[allocation_count++];
}

static int allocate(u64 *address, u64 bytes, int home, bool is_managed) {
    LOCKED;
    size_t available, total, reserved = (bytes + GRANULE - 1) / GRANULE * GRANULE;
    TRY(cuMemGetInfo_v2(&available, &total));
    if (bytes == 0) return refuse(INVALID_VALUE, "an allocation of no bytes");
    if (home != HOST && reserved > available) return refuse(OUT_OF_MEMORY, "the GPU has too little memory");
    Allocation *own = reserve(reserved);
    if (!own) return refuse(OUT_OF_MEMORY, "the simulator has no more address space");
    *own = (Allocation){own->base, bytes, reserved, ++serials, home, true, is_managed, calloc(1, sizeof(Extent)), 1};
    own->extents[0].start = *address = own->base;
    if (home != HOST) used[home] += reserved;
    return 0;
}

int cuMemAlloc_v2(u64 *address, size_t bytes) { return allocate(address, bytes, current_gpu(), false); }
int cuMemAllocManaged(u64 *address, size_t bytes, unsigned flags) { return allocate(address, bytes, current_gpu(), true); }
int cuMemHostAlloc(u64 *address, size_t bytes, unsigned flags) { return allocate(address, bytes, HOST, false); }

static int release(u64 address, bool is_host) {
    LOCKED;
    Allocation *own = find(address);
    if (!own || own->base != address || (own->home == HOST) != is_host)
        return refuse(INVALID_VALUE, "this call did not allocate that address");
    if (!is_host) used[own->home] -= own->reserved;
    madvise((void *)own->base, own->reserved, MADV_DONTNEED);
    free(own->extents);
    own->is_live = false;
    return 0;
}

int cuMemFree_v2(u64 address) { return release(address, false); }
int cuMemFreeHost(u64 address) { return release(address, true); }

static size_t extent_at(const Allocation *own, u64 address) {
    size_t low = 0, high = own->count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (own->extents[middle].start <= address) low = middle;
        else high = middle;
    }
    return low;
}

// Memory that the driver did not allocate is the program's own, and holds its bytes.
Content content_at(u64 address, u64 *bytes) {
    const Allocation *own = find(address);
    if (!own) return (Content){.kind = STORED};
    size_t at = extent_at(own, address);
    if (at + 1 < own->count) *bytes = MIN(*bytes, own->extents[at + 1].start - address);
    return advanced(own->extents[at].content, address - own->extents[at].start);
}

static void set_content(Allocation *own, u64 address, Content content, u64 bytes) {
    u64 end = address + bytes;
    size_t first = extent_at(own, address), last = extent_at(own, end);
    Extent rest = {end, advanced(own->extents[last].content, end - own->extents[last].start)};
    size_t before = first + (own->extents[first].start < address), after = own->count - last - 1;
    if (before + 2 + after > own->count) own->extents = realloc(own->extents, (before + 2 + after) * sizeof(Extent));
    memmove(own->extents + before + 2, own->extents + last + 1, after * sizeof(Extent));
    own->extents[before] = (Extent){address, content};
    own->extents[before + 1] = rest;
    own->count = before + 2 + after;
}

void read_memory(u64 address, void *out, u64 bytes) {
    for (u64 done = 0, length; done < bytes; done += length) {
        length = bytes - done;
        Content content = content_at(address + done, &length);
        if (content.kind == STORED) memmove((char *)out + done, (void *)(address + done), length);
        else generate(&content, (char *)out + done, length);
    }
}

void write_memory(u64 address, const void *in, u64 bytes) {
    if (bytes == 0) return;
    memmove((void *)address, in, bytes);
    if (find(address)) set_content(find(address), address, (Content){.kind = STORED}, bytes);
}

void fill_memory(u64 address, Content content, u64 bytes) {
    if (bytes > SMALL && find(address)) return set_content(find(address), address, content, bytes);
    generate(&content, (void *)address, bytes);
    write_memory(address, (void *)address, bytes);
}

void copy_memory(u64 to, u64 from, u64 bytes) {
    for (u64 done = 0, length; done < bytes; done += length) {
        length = bytes - done;
        Content content = content_at(from + done, &length);
        if (content.kind == STORED) write_memory(to + done, (void *)(from + done), length);
        else fill_memory(to + done, content, length);
    }
}

// The bit is in the middle of the range, and high enough in a float to change its value.
void flip_bit(u64 address, u64 bytes) {
    if (bytes == 0) return;
    unsigned char byte;
    address += MIN(bytes / 16 * 8 + 2, bytes - 1);
    read_memory(address, &byte, 1);
    byte ^= 0x10;
    write_memory(address, &byte, 1);
}
