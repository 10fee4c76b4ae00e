// The decoder's loss, on the output of its matmul, which is called `product`.
//
// Defined by the host: T, the type; VEC, a divisor of the width. A block takes a row.

#include "common.cuh"

INLINE void load_logits(float (&logits)[VEC], const T* row, const float* bias, u32 column,
                        u32 vocabulary) {
    load(logits, row + column);
    load_and_add(logits, bias + column);
#pragma unroll
    for (int i = 0; i < VEC; i++) logits[i] = column + i < vocabulary ? logits[i] : LOWEST;
}

// product is [targets, width] and bias is [width], of which the first `vocabulary` columns are
// real. labels, losses and is_top are [targets]. If `is_top` is null, dproduct replaces product.
//
//     logits = product + bias        loss = log Σ exp(logits) - logits[label]
//     is_top = logits[label] ≥ max(logits)
//     dproduct = (softmax(logits) - one_hot(label)) × scale
KERNEL cross_entropy(T* product, const float* __restrict__ bias,
                     const u32* __restrict__ labels, float* __restrict__ losses,
                     float* __restrict__ is_top, u32 width, u32 vocabulary, float scale) {
    __shared__ float scratch[2][WARP];
    T* row = product + (u64)blockIdx.x * width;
    u32 label = labels[blockIdx.x];
    float own = widen(row[label]) + bias[label];

    // One pass gives both the maximum and the sum, which is rescaled as the maximum grows.
    float most = LOWEST, sum = 0.0f;
    for (u32 column = threadIdx.x * VEC; column < vocabulary; column += blockDim.x * VEC) {
        float logits[VEC];
        load_logits(logits, row, bias, column, vocabulary);
        float before = most;
#pragma unroll
        for (int i = 0; i < VEC; i++) most = fmaxf(most, logits[i]);
        sum *= expf(before - most);
#pragma unroll
        for (int i = 0; i < VEC; i++) sum += expf(logits[i] - most);
    }
    float top = block_reduce<Max>(most, scratch[0]);
    float total = block_reduce<Sum>(sum * expf(most - top), scratch[1]);
    if (threadIdx.x == 0) {
        losses[blockIdx.x] = top - own + logf(total);
        if (is_top) is_top[blockIdx.x] = own >= top ? 1.0f : 0.0f;
    }
    if (is_top) return;

    float share = scale / total;
    for (u32 column = threadIdx.x * VEC; column < width; column += blockDim.x * VEC) {
        float values[VEC];
        load_logits(values, row, bias, column, vocabulary);
#pragma unroll
        for (int i = 0; i < VEC; i++) {
            values[i] = expf(values[i] - top) * share - (column + i == label ? scale : 0.0f);
        }
        store(row + column, values);
    }
}
