// Layer normalization of [rows, width], with all that surrounds it in a BERT layer.
//
// `before` and `after` are dropouts. Either bias may be null. Without a residual, there is no x_bias
// and no `before`.
//
// Defined by the host: X, the type of x and dx; T, that of y and z; DY, that of dy; VEC, a divisor
// of the width; CHUNKS.
// A block holds a row in its registers, CHUNKS runs of VEC columns in each thread.

#include "common.cuh"

constexpr u32 MAX_THREADS = 256;

INLINE u32 own_column(int chunk) { return (chunk * blockDim.x + threadIdx.x) * VEC; }

// A block takes a row. x, residual, y, y_unrounded and z are [rows, width]; x_bias, weight and bias
// are [width]; rstds is [rows]. `y_unrounded` and `z` may be null.
//
//     sum = before(x + x_bias) + residual        rstd = 1 / √(variance(sum) + epsilon)
//     z = (sum - mean(sum)) × rstd               y = after(z × weight + bias)
KERNEL __launch_bounds__(MAX_THREADS)
layer_norm(const X* __restrict__ x, const float* __restrict__ x_bias, Dropout before,
     const float* __restrict__ residual, const float* __restrict__ weight,
     const float* __restrict__ bias, Dropout after, T* __restrict__ y,
     float* __restrict__ y_unrounded, T* __restrict__ z, float* __restrict__ rstds,
     u32 width, float epsilon) {
    __shared__ float scratch[2][WARP];
    u32 row = blockIdx.x;
    u64 start = (u64)row * width;

    float values[CHUNKS][VEC];
    float sum = 0.0f;
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        u32 column = own_column(chunk);
        if (column >= width) continue;
        load(values[chunk], x + start + column);
        if (residual) {
            if (x_bias) load_and_add(values[chunk], x_bias + column);
            before.apply(values[chunk], row, column);
            load_and_add(values[chunk], residual + start + column);
        }
#pragma unroll
        for (int i = 0; i < VEC; i++) sum += values[chunk][i];
    }
    float mean = block_reduce<Sum>(sum, scratch[0]) / width;

    float squares = 0.0f;
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        if (own_column(chunk) >= width) continue;
#pragma unroll
        for (int i = 0; i < VEC; i++) {
            values[chunk][i] -= mean;
            squares += values[chunk][i] * values[chunk][i];
        }
    }
    float rstd = rsqrtf(block_reduce<Sum>(squares, scratch[1]) / width + epsilon);
    if (z && threadIdx.x == 0) rstds[row] = rstd;

#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        u32 column = own_column(chunk);
        if (column >= width) continue;
        float weights[VEC], outputs[VEC] = {};
        load(weights, weight + column);
        if (bias) load(outputs, bias + column);
#pragma unroll
        for (int i = 0; i < VEC; i++) {
            values[chunk][i] *= rstd;
            outputs[i] += values[chunk][i] * weights[i];
        }
        after.apply(outputs, row, column);
        store(y + start + column, outputs);
        if (y_unrounded) store(y_unrounded + start + column, outputs);
        if (z) store(z + start + column, values[chunk]);
    }
}

// A block takes `rows_per_block` rows. dy, z, dsum and dx are [rows, width]. `dsum` is the
// residual's gradient, and null without a residual. `partial_sums` is [3, blocks, width]: each
// block's part of dweight, dbias and, with a residual, dx_bias. If it `accumulates`, it adds to dx.
//
//     dz = after(dy) × weight          dsum = (dz - mean(dz) - z × mean(dz × z)) × rstd
//     dx = before(dsum)                dx_bias = Σ rows of dx
//     dbias = Σ rows of after(dy)      dweight = Σ rows of after(dy) × z
KERNEL __launch_bounds__(MAX_THREADS)
layer_norm_backward(const DY* __restrict__ dy, Dropout after, const T* __restrict__ z,
              const float* __restrict__ rstds, const float* __restrict__ weight,
              Dropout before, float* __restrict__ dsum, X* __restrict__ dx, u32 accumulates,
              float* __restrict__ partial_sums, u32 rows, u32 rows_per_block, u32 width) {
    __shared__ float scratch[2][WARP];
    float dweight[CHUNKS][VEC] = {}, dbias[CHUNKS][VEC] = {}, dx_bias[CHUNKS][VEC] = {};
    u32 first = blockIdx.x * rows_per_block;
    u32 end = min(first + rows_per_block, rows);
    for (u32 row = first; row < end; row++) {
        u64 start = (u64)row * width;
        float rstd = rstds[row];
        float dz[CHUNKS][VEC], standardized[CHUNKS][VEC];
        float sum = 0.0f, dot = 0.0f;
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            u32 column = own_column(chunk);
            if (column >= width) continue;
            float weights[VEC];
            load(dz[chunk], dy + start + column);
            load(standardized[chunk], z + start + column);
            load(weights, weight + column);
            after.apply(dz[chunk], row, column);
#pragma unroll
            for (int i = 0; i < VEC; i++) {
                dweight[chunk][i] += dz[chunk][i] * standardized[chunk][i];
                dbias[chunk][i] += dz[chunk][i];
                dz[chunk][i] *= weights[i];
                sum += dz[chunk][i];
                dot += dz[chunk][i] * standardized[chunk][i];
            }
        }
        float mean = block_reduce<Sum>(sum, scratch[0]) / width;
        float slope = block_reduce<Sum>(dot, scratch[1]) / width;
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            u32 column = own_column(chunk);
            if (column >= width) continue;
            float gradients[VEC];
#pragma unroll
            for (int i = 0; i < VEC; i++) {
                gradients[i] = (dz[chunk][i] - mean - standardized[chunk][i] * slope) * rstd;
            }
            if (dsum) store(dsum + start + column, gradients);
            before.apply(gradients, row, column);
#pragma unroll
            for (int i = 0; i < VEC; i++) dx_bias[chunk][i] += gradients[i];
            if (accumulates) load_and_add(gradients, dx + start + column);
            store(dx + start + column, gradients);
        }
    }

    u64 vector = (u64)gridDim.x * width;
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        u32 column = own_column(chunk);
        if (column >= width) continue;
        float* own = partial_sums + (u64)blockIdx.x * width + column;
        store(own, dweight[chunk]);
        store(own + vector, dbias[chunk]);
        if (dsum) store(own + 2 * vector, dx_bias[chunk]);
    }
}
