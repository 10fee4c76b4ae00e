// A kernel's threads, as fibers on the calling thread.

#pragma once

#include <array>
#include <string>

#include "device.h"
#include "machine.h"

namespace stand_in {

constexpr unsigned WARP = 32;

// Runs the blocks one after the other, and stops at the first fault.
void run_kernel(const Kernel& kernel, Index grid, Index block, void** parameters);

// Reports a fault of the running kernel, and leaves it.
[[noreturn]] void trap(const std::string& what);

// What each lane of a warp has brought to an instruction that they execute together.
using Lanes = std::array<const void*, WARP>;
// Waits for the other lanes to reach the same `instruction`, and has `execute` run once for all.
void with_warp(const void* instruction, const void* own, void (*execute)(const void* instruction, const Lanes&));

// Checks a read of shared memory that a lane of the executing warp asks for, and gives its place.
const char* read_shared(uint32_t address, size_t bytes, unsigned lane);

// An asynchronous copy of `bytes` into shared memory, of which all but `source_bytes` are zeros. It
// happens when its thread calls `finish_copies`, and until then no thread may touch its target.
void start_copy(uint32_t address, const void* source, size_t bytes, size_t source_bytes);
void finish_copies();

}  // namespace stand_in
