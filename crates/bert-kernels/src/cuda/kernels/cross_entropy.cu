// The decoder's loss, on the output of its matmul, which is called `product`.
//
// Defined by the host: T, the type; VEC, a divisor of the width. A block takes a row.

#include "common.cuh"

// The logits of the label's rivals. Other columns get one that counts for nothing.
INLINE void load_rivals(float (&logits)[VEC], const T* row, const float* bias, u32 column, u32 rivals,
                        u32 label) {
    load(logits, row + column);
    load_and_add(logits, bias + column);
    if (column + VEC <= rivals && label - column >= VEC) return;
#pragma unroll
    for (int i = 0; i < VEC; i++) logits[i] = column + i < rivals && column + i != label ? logits[i] : LOWEST;
}

// product is [targets, width] and bias is [width]. The softmax is over the first `rivals` columns and
// the label's, which may lie beyond them. labels, losses and is_top are [targets]. If `is_top` is null,
// dproduct replaces product. `loss_scale` is [1] or null.
//
//     logits = product + bias        loss = log Σ exp(logits) - logits[label]
//     is_top = logits[label] ≥ max(logits)
//     dproduct = (softmax(logits) - one_hot(label)) × scale × loss_scale
//
// Under a sampled softmax the bias includes `corrections`, [width], and the loss that is reported takes
// the label's out again. Otherwise that is null.
KERNEL cross_entropy(T* product, const float* bias, const float* corrections, const u32* labels,
                     float* losses, float* is_top, u32 width, u32 rivals, float scale,
                     const float* loss_scale) {
    __shared__ float scratch[2][WARP];
    await_earlier_kernels();
    T* row = product + (u64)blockIdx.x * width;
    u32 label = labels[blockIdx.x];
    float own = widen(row[label]) + bias[label];

    // One pass gives both the maximum and the sum, which is rescaled as the maximum grows.
    float most = own, sum = 0.0f;
#pragma unroll 2
    for (u32 column = threadIdx.x * VEC; column < rivals; column += blockDim.x * VEC) {
        float logits[VEC];
        load_rivals(logits, row, bias, column, rivals, label);
        float before = most;
#pragma unroll
        for (int i = 0; i < VEC; i++) most = fmaxf(most, logits[i]);
        sum *= __expf(before - most);
#pragma unroll
        for (int i = 0; i < VEC; i++) sum += __expf(logits[i] - most);
    }
    float top = block_reduce<Max>(most, scratch[0]);
    float of_rivals = block_reduce<Sum>(sum * expf(most - top), scratch[1]);
    if (threadIdx.x == 0) {
        float uncorrected = corrections ? own - corrections[label] : own;
        losses[blockIdx.x] = top - uncorrected + logf(of_rivals + expf(uncorrected - top));
        if (is_top) is_top[blockIdx.x] = own >= top ? 1.0f : 0.0f;
    }
    if (is_top) return;

    float share = (loss_scale ? scale * *loss_scale : scale) / (of_rivals + expf(own - top));
#pragma unroll 2
    for (u32 column = threadIdx.x * VEC; column < width; column += blockDim.x * VEC) {
        float values[VEC];
        load_rivals(values, row, bias, column, rivals, label);
#pragma unroll
        for (int i = 0; i < VEC; i++) values[i] = (column + i == label ? -of_rivals : __expf(values[i] - top)) * share;
        store(row + column, values);
    }
}
