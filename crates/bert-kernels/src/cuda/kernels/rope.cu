// Rotary position embeddings, in place.
//
// Defined by the host: T, the type; VEC, a divisor of half the head size.

#include "common.cuh"

// In `count` columns of qkv from `first` on, with a and b the halves of a head, they become a cos - b sin and b cos + a sin. A
// `direction` of -1 turns a gradient back. qkv is [tokens, 3 × width], and `table` is
// [positions, 2 × half]: cosines, then sines. A thread takes VEC pairs.
KERNEL rotate(T* qkv, const float* table, const u32* positions, u32 tokens, u32 width, u32 first, u32 count,
              u32 half, float direction) {
    await_earlier_kernels();
    auto [token, pair] = vector_of_thread(tokens, count / 2);
    if (token >= tokens) return;
    T* own = qkv + (u64)token * 3 * width + first + pair / half * 2 * half + pair % half;
    const float* angles = table + (u64)positions[token] * 2 * half + pair % half;
    float a[VEC], b[VEC], cosines[VEC], sines[VEC];
    load(a, own);
    load(b, own + half);
    load(cosines, angles);
    load(sines, angles + half);
#pragma unroll
    for (int i = 0; i < VEC; i++) {
        float sine = sines[i] * direction, before = a[i];
        a[i] = before * cosines[i] - b[i] * sine;
        b[i] = b[i] * cosines[i] + before * sine;
    }
    store(own, a);
    store(own + half, b);
}
