// A kernel's threads, as fibers on the calling thread.

#pragma once

#include <array>
#include <string>

#include "device.h"
#include "machine.h"

namespace stand_in {

constexpr unsigned WARP = 32;

// Runs the blocks one after the other, and stops at the first fault.
void run_kernel(const Kernel& kernel, Index grid, Index block, size_t dynamic_shared_bytes, void** parameters);

// Reports a fault of the running kernel, and leaves it.
[[noreturn]] void trap(const std::string& what);

// What each lane of a warp has brought to an instruction that they execute together.
using Lanes = std::array<const void*, WARP>;
// Waits for the other lanes to reach the same `instruction`, and has `execute` run once for all.
void with_warp(const void* instruction, const void* own, void (*execute)(const void* instruction, const Lanes&));

constexpr unsigned MAX_THREADS = 1024;
constexpr size_t STACK = 64 << 10;
extern char stacks[MAX_THREADS][STACK];

// Checks an access by the running thread, to any kind of memory.
void check(const void* pointer, size_t bytes, bool writes);

inline void check_output(const Operand& operand) {
    if (uint64_t(operand.place) - uint64_t(stacks) >= sizeof stacks) check(operand.place, operand.size, true);
}

// Checks a read of shared memory that a lane of the executing warp asks for, and gives its place.
const char* read_shared(uint32_t address, size_t bytes, unsigned lane);

// An asynchronous copy of `bytes` into shared memory, of which all but `source_bytes` are zeros. It
// happens when its thread waits for it, and until then no thread may touch its target.
void start_copy(uint32_t address, const void* source, size_t bytes, size_t source_bytes);
// Makes a group of the thread's copies that are in none yet.
void commit_copies();
// Waits for all groups but the `pending` newest ones.
void finish_copies(unsigned pending);

}  // namespace stand_in
