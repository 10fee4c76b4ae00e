// The part of CUDA C++ that is built into NVRTC, for g++. It follows the CUDA C++ Programming
// Guide. A kernel is compiled with the sanitizers' instrumentation, and `threads.cpp` takes the
// calls that this inserts before each access to memory.

#pragma once

namespace stand_in {

struct Index {
    unsigned x, y, z;
};

// An operand of an `asm` statement.
struct Operand {
    void* place;
    unsigned size;
};

// What a compiled file exports for each kernel.
struct Kernel {
    void (*run)(void** parameters);
    unsigned max_threads;
    const char* shared_start;
    // The end of the file's static shared memory, and the start of a launch's dynamic shared memory.
    const char* shared_end;
};

// They are constant for a thread, and saying so lets the compiler hoist them as NVRTC would.
[[gnu::const]] Index thread_index();
[[gnu::const]] Index block_index();
[[gnu::const]] Index block_size();
[[gnu::const]] Index grid_size();
void synchronize_block();
unsigned shuffle_xor(unsigned mask, unsigned value, unsigned distance);
unsigned long shared_address(const void* pointer);
// `constraints` has a letter for each operand.
void run_ptx(const char* text, const char* constraints, const Operand* operands);

// prmt.b32: each of the four low nibbles of `selectors` picks one of the eight bytes of {b, a}. With
// its highest bit set, it picks that byte's sign instead.
inline unsigned permute(unsigned a, unsigned b, unsigned selectors) {
    unsigned result = 0;
    for (unsigned at = 0; at < 4; at++) {
        unsigned selector = selectors >> 4 * at, byte = (selector & 4 ? b : a) >> 8 * (selector & 3) & 0xff;
        result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * at;
    }
    return result;
}

}  // namespace stand_in

#ifdef STAND_IN_KERNEL

#define UNCHECKED __attribute__((no_sanitize("thread", "alignment")))

// A kernel's file has no other static variables, so its whole .bss is shared memory.
extern "C" __attribute__((visibility("hidden"))) const char __bss_start[], _end[];
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define threadIdx stand_in::thread_index()
#define blockIdx stand_in::block_index()
#define blockDim stand_in::block_size()
#define gridDim stand_in::grid_size()

struct alignas(8) uint2 {
    unsigned x, y;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};
struct alignas(8) float2 {
    float x, y;
};
struct alignas(16) float4 {
    float x, y, z, w;
};

extern "C" {
float expf(float), exp2f(float), logf(float), log2f(float), tanhf(float), sqrtf(float), fabsf(float);
float fmaxf(float, float), fminf(float, float), fmaf(float, float, float);
}
inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }
#define __expf expf
inline float __fdividef(float a, float b) { return a / b; }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline bool isfinite(float x) { return __builtin_isfinite(x); }
inline bool isinf(float x) { return __builtin_isinf(x); }
inline bool isnan(float x) { return __builtin_isnan(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long)a * b >> 32; }
// Unlike the instruction prmt, it reads only three bits of each selector.
inline unsigned __byte_perm(unsigned a, unsigned b, unsigned selectors) { return stand_in::permute(a, b, selectors & 0x7777); }
inline unsigned min(unsigned a, unsigned b) { return a < b ? a : b; }
inline unsigned max(unsigned a, unsigned b) { return a < b ? b : a; }

inline void __syncthreads() { stand_in::synchronize_block(); }
inline unsigned long __cvta_generic_to_shared(const void* pointer) { return stand_in::shared_address(pointer); }
inline float __shfl_xor_sync(unsigned mask, float value, unsigned distance) {
    return __uint_as_float(stand_in::shuffle_xor(mask, __builtin_bit_cast(unsigned, value), distance));
}

namespace stand_in {

// Makes the kernel itself read an input of an `asm` statement, where the access is checked.
template <typename Value>
[[gnu::always_inline]] inline Value input(Value value) {
    return value;
}

// Keeps the loads behind an input of an `asm` statement that is dropped.
template <typename Value>
[[gnu::always_inline]] inline void keep(Value value) {
    asm volatile("" : : "X"(value));
}

// What `translate.cpp` puts in the place of an `asm` statement.
template <typename... Operands>
UNCHECKED void ptx(const char* text, const char* constraints, Operands&&... operands) {
    const Operand all[] = {{(void*)&operands, sizeof(operands)}..., {}};
    run_ptx(text, constraints, all);
}

template <unsigned long... INDEX>
struct Indices {};

// As the driver does, it copies each parameter by the size that the kernel declares.
template <typename... Parameters, unsigned long... INDEX>
UNCHECKED void call(void (*kernel)(Parameters...), void** parameters, Indices<INDEX...>) {
    kernel(*static_cast<Parameters*>(parameters[INDEX])...);
}

// Without noipa, g++ may move the reads of `parameters` into the caller, where they are checked.
template <typename... Parameters>
[[gnu::noipa]] UNCHECKED void call(void (*kernel)(Parameters...), void** parameters) {
    call(kernel, parameters, Indices<__integer_pack(sizeof...(Parameters))...>{});
}

}  // namespace stand_in

#endif
