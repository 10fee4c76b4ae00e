// What all kernels share. They include none of the toolkit's headers, so NVRTC alone compiles them.
//
// The host defines ARCH, the compute capability whose instructions may be used (such as 86), and the
// types and sizes that a file names at its top. A kernel reads and writes in those types, and computes
// in float.

#pragma once

typedef unsigned int u32;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__

constexpr u32 WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

// Below every score, and finite so that the difference of two is 0 and not NaN. As a power of two it
// is scaled without rounding, so that holds in a fused multiply-add too.
constexpr float LOWEST = -0x1p100f;

// Every kernel starts with this. From Hopper on, the host lets a kernel start while the one before it
// ends, which hides the gap between them. No pointer here is __restrict__, since the compiler could move a
// load through one ahead of the wait.
INLINE void await_earlier_kernels() {
#if ARCH >= 90
    asm volatile("griddepcontrol.wait;" : : : "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The row that a kernel between two matmuls takes as its `number`th. It goes from the last to the first,
// so it starts on what the matmul before it has left in the cache, and leaves there what the next needs
// first. A number beyond the rows gives a row beyond them.
INLINE u32 from_the_end(u32 number, u32 rows) { return rows - 1 - number; }

// The two half-precision types. `pack` rounds two numbers into one word, where the number that comes
// first in memory is the low half. `low` and `high` take them out again.

struct bf16 {
    unsigned short bits;

    static INLINE u32 pack(float low, float high) {
        u32 pair;
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
        return pair;
    }
    static INLINE float low(u32 pair) { return __uint_as_float(pair << 16); }
    static INLINE float high(u32 pair) { return __uint_as_float(pair & 0xffff0000u); }
};

struct f16 {
    unsigned short bits;

    static INLINE u32 pack(float first, float second) {
#if ARCH >= 80
        u32 pair;
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
        return pair;
#else
        unsigned short low, high;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(low) : "f"(first));
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(high) : "f"(second));
        return (u32)high << 16 | low;
#endif
    }
    static INLINE float low(u32 pair) {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)pair));
        return value;
    }
    static INLINE float high(u32 pair) { return low(pair >> 16); }
};

INLINE float widen(float value) { return value; }
template <typename Half>
INLINE float widen(Half value) { return Half::low(value.bits); }

INLINE void put(float* to, float value) { *to = value; }
template <typename Half>
INLINE void put(Half* to, float value) { to->bits = (unsigned short)Half::pack(value, 0.0f); }

// Loads and stores of N adjacent values, in accesses of up to 16 bytes. N is 1, 4 or 8, or 2
// for a load of floats, and the address is a multiple of N values.

template <int N>
INLINE void load(float (&values)[N], const float* from) {
    if constexpr (N == 1) {
        values[0] = *from;
    } else if constexpr (N == 2) {
        uint2 two = *(const uint2*)from;
        values[0] = __uint_as_float(two.x);
        values[1] = __uint_as_float(two.y);
    } else {
#pragma unroll
        for (int i = 0; i < N; i += 4) {
            float4 four = *(const float4*)(from + i);
            values[i] = four.x;
            values[i + 1] = four.y;
            values[i + 2] = four.z;
            values[i + 3] = four.w;
        }
    }
}

template <int N>
INLINE void store(float* to, const float (&values)[N]) {
    if constexpr (N == 1) {
        *to = values[0];
    } else {
#pragma unroll
        for (int i = 0; i < N; i += 4) {
            *(float4*)(to + i) = float4{values[i], values[i + 1], values[i + 2], values[i + 3]};
        }
    }
}

template <int N, typename Half>
INLINE void load(float (&values)[N], const Half* from) {
    if constexpr (N == 1) {
        values[0] = widen(*from);
    } else {
        u32 pairs[4];
        if constexpr (N == 4) {
            uint2 two = *(const uint2*)from;
            pairs[0] = two.x;
            pairs[1] = two.y;
        } else {
            uint4 four = *(const uint4*)from;
            pairs[0] = four.x;
            pairs[1] = four.y;
            pairs[2] = four.z;
            pairs[3] = four.w;
        }
#pragma unroll
        for (int i = 0; i < N / 2; i++) {
            values[2 * i] = Half::low(pairs[i]);
            values[2 * i + 1] = Half::high(pairs[i]);
        }
    }
}

template <int N, typename Half>
INLINE void store(Half* to, const float (&values)[N]) {
    if constexpr (N == 1) {
        put(to, values[0]);
    } else if constexpr (N == 4) {
        *(uint2*)to = uint2{Half::pack(values[0], values[1]), Half::pack(values[2], values[3])};
    } else {
        *(uint4*)to = uint4{Half::pack(values[0], values[1]), Half::pack(values[2], values[3]),
                            Half::pack(values[4], values[5]), Half::pack(values[6], values[7])};
    }
}

// Adds N adjacent values in memory to `sums`.
template <int N, typename Type>
INLINE void load_and_add(float (&sums)[N], const Type* from) {
    float values[N];
    load(values, from);
#pragma unroll
    for (int i = 0; i < N; i++) sums[i] += values[i];
}

// The hash of `dropout.rs`. With a threshold of 0 nothing is dropped, and `keys` is not read.
struct Dropout {
    const u32* keys;
    u32 site;
    u32 threshold;
    float scale;

    static INLINE u32 mix_high_half(u32 x) {
        x = (x ^ (x >> 16)) * 0x85ebca6bu;
        return (x ^ (x >> 13)) * 0xc2b2ae35u;
    }

    static INLINE u32 mix(u32 x) {
        x = mix_high_half(x);
        return x ^ (x >> 16);
    }

    INLINE bool is_on() const { return threshold > 0; }

    // `lane` separates a token's attention heads.
    INLINE u32 key(u32 token, u32 lane) const {
        return is_on() ? mix(keys[token] ^ mix(site << 12 | lane)) : 0;
    }

    // Exactly mix(key + element) >= threshold, with one shift less: the low half decides only where
    // the high half is the threshold's.
    INLINE bool keeps(u32 key, u32 element) const {
        return (mix_high_half(key + element) ^ (threshold >> 16)) >= threshold;
    }

    INLINE float factor(u32 key, u32 element) const { return keeps(key, element) ? scale : 0.0f; }

    // Drops and rescales the values of a token from `column` on, or their gradients.
    template <int N>
    INLINE void apply(float (&values)[N], u32 token, u32 column) const {
        if (!is_on()) return;
        u32 own = key(token, 0);
#pragma unroll
        for (int i = 0; i < N; i++) values[i] *= factor(own, column + i);
    }
};

struct Sum {
    static INLINE float of(float a, float b) { return a + b; }
};

struct Max {
    static INLINE float of(float a, float b) { return fmaxf(a, b); }
};

// Combines the values of each LANES adjacent lanes, and gives them all the result.
template <typename Operation, u32 LANES = WARP>
INLINE float warp_reduce(float value) {
#pragma unroll
    for (u32 distance = LANES / 2; distance > 0; distance /= 2) {
        value = Operation::of(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

// Combines the values of a block of whole warps, and gives every thread the result. `scratch` is
// shared memory, and may be used again once the block has passed another barrier, such as that of a
// reduction with other scratch memory.
template <typename Operation>
INLINE float block_reduce(float value, float (&scratch)[WARP]) {
    value = warp_reduce<Operation>(value);
    if (threadIdx.x % WARP == 0) scratch[threadIdx.x / WARP] = value;
    __syncthreads();
    value = scratch[0];
    for (u32 warp = 1; warp < blockDim.x / WARP; warp++) value = Operation::of(value, scratch[warp]);
    return value;
}

// Which of `count` pieces of work this block belongs to, given the first block of each.
template <typename FirstBlock>
INLINE u32 owner_of_block(u32 count, FirstBlock first_block) {
    u32 low = 0, high = count;
    while (high - low > 1) {
        u32 middle = (low + high) / 2;
        if (first_block(middle) <= blockIdx.x) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return low;
}

#ifdef VEC
struct Vector {
    u32 row, column;
};

// Where this thread's VEC values are, if the grid has a thread for each such vector of a matrix.
INLINE Vector vector_of_thread(u32 rows, u32 width) {
    u32 number = blockIdx.x * blockDim.x + threadIdx.x;
    return {from_the_end(number / (width / VEC), rows), number % (width / VEC) * VEC};
}
#endif
