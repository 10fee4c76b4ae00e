// The card that the stand-in's libraries share: its settings, its memory and its streams.
//
// Work runs on the CPU at the moment it is queued. Streams are honoured by bookkeeping instead:
// each access to device memory must be ordered after the last conflicting one, or it is a fault.
//
// These variables, each with the prefix STAND_IN_, describe the machine:
//
//   MODE                           `compute`; `traffic`, which only counts accesses; or `idle`
//   ARCHITECTURE, DRIVER, MEMORY   The card, such as 86, 12080 and its bytes
//   CARDS                          Their number; a process may use one
//   TOOLKIT                        The version of NVRTC and cuBLAS; sm_70 needs 12090
//   OVERCOMMIT                     With 1, allocations past the memory succeed, as on WSL2, and are traced
//   NCCL_HANG                      With 1, collectives hang until ncclCommAbort, unless NCCL_P2P_DISABLE=1;
//                                  with `always`, even then; with `abort`, that call hangs too; with `init`
//                                  or `init-last`, joining hangs on every rank or on the last
//   TRACE, CUBINS                  A file for each call and its bytes; a folder for the real compiler's output

#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string>
#include <vector>

namespace stand_in {

// STAND_IN_MODE.
enum class Mode {
    // Computes everything, and checks it.
    compute,
    // Runs the kernels only for their accesses to device memory. All results are wrong.
    traffic,
    // Runs nothing, and takes any cubin.
    idle,
};

inline long setting(const char* name, long otherwise) {
    const char* value = std::getenv(name);
    return value ? std::atol(value) : otherwise;
}

inline Mode mode() {
    static const std::string name = std::getenv("STAND_IN_MODE") ? std::getenv("STAND_IN_MODE") : "";
    static const Mode chosen = name == "traffic" ? Mode::traffic : name == "idle" ? Mode::idle : Mode::compute;
    return chosen;
}

// The compute capability, such as 86.
inline int architecture() { return setting("STAND_IN_ARCHITECTURE", 90); }

// The version of NVRTC and cuBLAS, such as 12090.
inline int toolkit() { return setting("STAND_IN_TOOLKIT", 13000); }

// The first bytes of what our NVRTC calls a cubin. The path of a shared library follows.
struct Image {
    char magic[8] = {'s', 't', 'a', 'n', 'd', '-', 'i', 'n'};
    int architecture = 0;
};

inline float from_bf16(uint16_t bits) { return __builtin_bit_cast(float, uint32_t(bits) << 16); }

// To the nearest, and a tie to the even one.
inline uint16_t to_bf16(float value) {
    uint32_t bits = __builtin_bit_cast(uint32_t, value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline float from_f16(uint16_t bits) {
    uint32_t sign = uint32_t(bits & 0x8000) << 16, rest = bits & 0x7fff;
    uint32_t subnormal = __builtin_bit_cast(uint32_t, int(rest) * 0x1p-24f);
    uint32_t normal = (rest << 13) + ((rest >= 0x7c00 ? 255 - 31 : 127 - 15) << 23);
    return __builtin_bit_cast(float, sign | (rest < 0x400 ? subnormal : normal));
}

// To the nearest, and a tie to the even one. From 65520 on, that is infinity.
inline uint16_t to_f16(double value) {
    if (value != value) return 0x7fff;
    uint16_t sign = __builtin_signbit(value) ? 0x8000 : 0;
    double size = __builtin_fabs(value);
    if (size >= 65520) return sign | 0x7c00;
    // Doubles near 2^28 are 2^-24 apart, as the subnormals are, so the addition rounds to one of them.
    if (size < 0x1p-14) return sign | uint16_t(__builtin_bit_cast(uint64_t, size + 0x1p28));
    uint64_t bits = __builtin_bit_cast(uint64_t, size) - (uint64_t(1023 - 15) << 52);
    return sign | (bits + (1ul << 41) - 1 + (bits >> 42 & 1)) >> 42;
}

// Held by every call into a library.
extern std::recursive_mutex lock;
extern thread_local bool has_context;
// The one of the STAND_IN_CARDS that this process uses, or -1 before it has chosen.
extern int card;

// A rule of the device was broken. As on a card, every later call fails.
void fault(const std::string& what);
bool has_faulted();
// Says why a call's arguments are refused.
void refuse(const std::string& what);
// Appends a line to the file in STAND_IN_TRACE.
void trace(const char* kind, const std::string& name, uint64_t bytes);

// For each stream, the last of its operations that is known to be finished.
using Clock = std::vector<uint32_t>;

struct Stream {
    size_t number;
    // Whether it is ordered with the default stream, as one without CU_STREAM_NON_BLOCKING is.
    bool is_blocking;
    Clock clock;
};

Stream* create_stream(bool is_blocking);
// Null is the default stream. Returns null for anything that is not a stream.
Stream* find_stream(void* handle);
void merge(Clock& into, const Clock& other);
// The host waits for this much, so all that it queues later comes after it.
void host_has_seen(const Clock& clock);
void host_waits_for_all();

// The running operation does not end, and so neither does what follows it, until `end_hang(owner)`.
void start_hang(const void* owner);
void end_hang(const void* owner);
// False if this work includes an operation that hangs.
bool has_finished(const Clock& clock);
// The caller holds `lock` once. Other threads can take it while this one waits.
void wait_until_finished(Clock clock);

// A kernel, product or copy, for as long as it runs.
struct Operation {
    Operation(Stream* stream, const char* kind, std::string name);
    ~Operation();

    // Whether the earlier operation with this number is certain to have finished.
    bool follows(uint32_t other) const;

    // From 1.
    uint32_t number;
    Stream* stream;
    const char* kind;
    std::string name;
    // Of device memory: each sector that it reads once, and each that it writes once.
    uint64_t bytes = 0;
};

const std::string& name_of_operation(uint32_t number);

enum class Access { read, write, copy_out };

// 0 if the card is full, unless STAND_IN_OVERCOMMIT lets the rest spill into the host's memory.
uint64_t allocate(size_t bytes);
bool release(uint64_t address);
size_t total_memory();
size_t free_memory();
bool is_device_address(uint64_t address);
// Checks and counts an access by the running operation. After a fault, it returns false.
bool touch(uint64_t address, size_t bytes, Access access);
extern Operation* running;

}  // namespace stand_in
