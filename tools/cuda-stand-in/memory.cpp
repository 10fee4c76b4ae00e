// Device memory, and what is known of each sector of it.

#include <sys/mman.h>

#include <algorithm>

#include "machine.h"

namespace stand_in {
namespace {

// An address is never given out twice, so a stale pointer is always a fault.
constexpr uint64_t ADDRESSES = 1ul << 38;
constexpr uint64_t PAGE = 4096;
// What a card moves to and from its memory at once.
constexpr uint64_t SECTOR = 32;

// The numbers of the last operations that touched it.
struct Sector {
    uint32_t writer;
    uint32_t reader;
};

template <typename T>
T* reserve(size_t count) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* start = mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, flags, -1, 0);
    if (start == MAP_FAILED) std::abort();
    return static_cast<T*>(start);
}

const uint64_t base = reinterpret_cast<uint64_t>(reserve<char>(ADDRESSES));
Sector* const sectors = reserve<Sector>(ADDRESSES / SECTOR);
// For each page, the offset at which its allocation ends. 0 outside all allocations.
uint64_t* const ends = reserve<uint64_t>(ADDRESSES / PAGE);
uint64_t next = PAGE, in_use = 0;

bool conflict(const char* verb, uint32_t other, const char* other_verb) {
    fault(std::string(verb) + " memory without being ordered after " + name_of_operation(other) + ", which " + other_verb + " it");
    return false;
}

}  // namespace

size_t total_memory() { return setting("STAND_IN_MEMORY", 24l << 30); }

size_t free_memory() { return total_memory() - std::min(in_use, total_memory()); }

bool is_device_address(uint64_t address) { return address - base < ADDRESSES; }

uint64_t allocate(size_t bytes) {
    uint64_t start = next, pages = (bytes + PAGE - 1) / PAGE;
    if (bytes > ADDRESSES || start + (pages + 1) * PAGE > ADDRESSES) return 0;
    if (bytes > free_memory()) {
        if (!setting("STAND_IN_OVERCOMMIT", 0)) return 0;
        trace("spill", "cuMemAlloc", bytes - free_memory());
    }
    for (uint64_t page = 0; page < pages; page++) ends[start / PAGE + page] = start + bytes;
    // A page is left free after each allocation.
    next += (pages + 1) * PAGE;
    in_use += bytes;
    return base + start;
}

bool release(uint64_t address) {
    uint64_t start = address - base;
    if (!is_device_address(address) || start % PAGE || !ends[start / PAGE] || ends[start / PAGE - 1]) return false;
    uint64_t bytes = ends[start / PAGE] - start;
    for (uint64_t at = start; at < start + bytes; at += PAGE) ends[at / PAGE] = 0;
    madvise(reinterpret_cast<void*>(address), bytes, MADV_DONTNEED);
    in_use -= bytes;
    return true;
}

bool touch(uint64_t address, size_t bytes, Access access) {
    uint64_t start = address - base;
    if (!is_device_address(address) || start + bytes > ends[start / PAGE]) {
        fault(std::string(access == Access::write ? "writes" : "reads") + " outside all device memory");
        return false;
    }
    if (mode() == Mode::idle) return true;
    uint32_t own = running->number;
    for (uint64_t at = start / SECTOR; at * SECTOR < start + bytes; at++) {
        Sector& sector = sectors[at];
        uint32_t& last = access == Access::write ? sector.writer : sector.reader;
        if (last == own) continue;
        if (!running->follows(sector.writer)) return conflict(access == Access::write ? "writes" : "reads", sector.writer, "writes");
        if (access == Access::write && !running->follows(sector.reader)) return conflict("writes", sector.reader, "reads");
        // A pool may move a buffer that is not yet filled, so copies are exempt.
        if (access == Access::read && !sector.writer) {
            fault("reads device memory that nothing has written");
            return false;
        }
        last = own;
        running->bytes += SECTOR;
    }
    return true;
}

}  // namespace stand_in
