// Rotary position embeddings, in place.
//
// Defined by the host: T, the type; VEC, a divisor of half the head size.

#include "common.cuh"

// With a and b the halves of a head of Q or K, they become a cos - b sin and b cos + a sin. A
// `direction` of -1 turns a gradient back. qkv is [tokens, 3 × width], and `table` is
// [positions, 2 × half]: cosines, then sines. A block takes a token, and a thread VEC of its pairs.
KERNEL rotate(T* __restrict__ qkv, const float* __restrict__ table, const u32* __restrict__ positions,
              u32 width, u32 half, float direction) {
    u32 token = blockIdx.x, pair = (blockIdx.y * blockDim.x + threadIdx.x) * VEC;
    if (pair >= width) return;
    T* own = qkv + (u64)token * 3 * width + pair / half * 2 * half + pair % half;
    const float* angles = table + (u64)positions[token] * 2 * half + pair % half;
    float a[VEC], b[VEC], cosines[VEC], sines[VEC];
    load(a, own);
    load(b, own + half);
    load(cosines, angles);
    load(sines, angles + half);
#pragma unroll
    for (int i = 0; i < VEC; i++) {
        float sine = sines[i] * direction, first = a[i];
        a[i] = first * cosines[i] - b[i] * sine;
        b[i] = b[i] * cosines[i] + first * sine;
    }
    store(own, a);
    store(own + half, b);
}
