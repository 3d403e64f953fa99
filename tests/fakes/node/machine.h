// A node's description: a machine's file, and then the files of its faults.
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef uint32_t u32;
typedef uint64_t u64;

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

// GPUs are numbered in PCI order, whether or not they can be used.
enum { MAX_GPUS = 16, HOST = -1 };

// The folder that holds this node's description and its /sys, /proc and /dev.
const char *node_folder(void);
const char *node_name(void);

// The last value that the description gives to `key`, or the empty text.
const char *text(const char *key);
double number(const char *key);

// The value of `gpu3.key`, or else that of `gpu.key`. NICs are described in the same way.
const char *part_text(const char *kind, int index, const char *key);
double gpu_number(int gpu, const char *key);
bool gpu_is(int gpu, const char *key, const char *value);

// The entry `index` of a list of numbers.
double listed(const char *list, int index);

int gpu_count(void);
int gpu_bus(int gpu);
// Whether the driver has the GPU, and this process may open it.
bool gpu_is_usable(int gpu);
void gpu_uuid(int gpu, bool of_mig_instance, unsigned char bytes[16]);
void gpu_uuid_text(int gpu, char text[41]);
// The share of its sound PCIe link's rate that the GPU has.
double pcie_share(int gpu);

enum { TO_SWITCH = -1, UNCONNECTED = -2 };
// The GPU at the far end of an NVLink, or one of the two values above.
int link_end(int gpu, int link);
bool link_is_up(int gpu, int link);
// The share of the GPU's NVLinks to `end` that are up, or 0 if it has none.
double link_share(int gpu, int end);

// Whether data that moves between these ends arrives with a flipped bit.
bool flips(int from, int to);
