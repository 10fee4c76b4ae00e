// Layer normalization of [rows, width], with all that surrounds it in a layer.
//
// `before` and `after` are dropouts. Either bias may be null. Without a residual, there is no x_bias
// and no `before`.
//
// Defined by the host: X, the type of x and dx; T, that of y and z; DY, that of dy; VEC, a divisor
// of the width; CHUNKS.
// blockDim.x threads hold a row in their registers, CHUNKS runs of VEC columns each, and a block has
// blockDim.y rows at a time.

#include "common.cuh"

constexpr u32 MAX_THREADS = 384;

INLINE u32 own_column(int chunk) { return (chunk * blockDim.x + threadIdx.x) * VEC; }

// Gives a row's threads the sums of their values. `scratch` may be used again after the next barrier.
template <int N>
INLINE void sum_over_row(float (&values)[N], float (&scratch)[N][MAX_THREADS / WARP]) {
    u32 warps = blockDim.x / WARP, first = threadIdx.y * warps;
#pragma unroll
    for (int i = 0; i < N; i++) values[i] = warp_reduce<Sum>(values[i]);
    if (warps == 1) return;
#pragma unroll
    for (int i = 0; i < N; i++) {
        if (threadIdx.x % WARP == 0) scratch[i][first + threadIdx.x / WARP] = values[i];
        values[i] = 0.0f;
    }
    __syncthreads();
    for (u32 warp = first; warp < first + warps; warp++) {
#pragma unroll
        for (int i = 0; i < N; i++) values[i] += scratch[i][warp];
    }
}

// Where y = z × weight, the backward pass divides to get z back, and z need not be stored. So a weight
// of zero counts as a tiny one.
INLINE void load_weights(float (&weights)[VEC], const float* from) {
    load(weights, from);
#pragma unroll
    for (int i = 0; i < VEC; i++) weights[i] = fabsf(weights[i]) < 0x1p-60f ? 0x1p-60f : weights[i];
}

// x, residual, y, y_unrounded and z are [rows, width]; x_bias, weight and bias are [width]; rstds is
// [rows]. `y_unrounded`, `z` and `rstds` may be null.
//
//     sum = before(x + x_bias) + residual        rstd = 1 / √(variance(sum) + epsilon)
//     z = (sum - mean(sum)) × rstd               y = after(z × weight + bias)
KERNEL __launch_bounds__(MAX_THREADS)
layer_norm(const X* x, const float* x_bias, Dropout before, const float* residual, const float* weight,
           const float* bias, Dropout after, T* y, float* y_unrounded, T* z, float* rstds, u32 rows,
           u32 width, float epsilon) {
    __shared__ float scratch[2][1][MAX_THREADS / WARP];
    await_earlier_kernels();
    u32 row = from_the_end(blockIdx.x * blockDim.y + threadIdx.y, rows);
    u64 start = (u64)row * width;
    auto is_outside = [&](int chunk) { return row >= rows || own_column(chunk) >= width; };

    float values[CHUNKS][VEC], sum[1] = {}, squares[1] = {};
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        if (is_outside(chunk)) continue;
        u32 column = own_column(chunk);
        load(values[chunk], x + start + column);
        if (residual) {
            float residuals[VEC];
            load(residuals, residual + start + column);
            if (x_bias) load_and_add(values[chunk], x_bias + column);
            before.apply(values[chunk], row, column);
#pragma unroll
            for (int i = 0; i < VEC; i++) values[chunk][i] += residuals[i];
        }
#pragma unroll
        for (int i = 0; i < VEC; i++) sum[0] += values[chunk][i];
    }
    sum_over_row(sum, scratch[0]);
    float mean = sum[0] / width;

#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        if (is_outside(chunk)) continue;
#pragma unroll
        for (int i = 0; i < VEC; i++) {
            values[chunk][i] -= mean;
            squares[0] += values[chunk][i] * values[chunk][i];
        }
    }
    sum_over_row(squares, scratch[1]);
    float rstd = rsqrtf(squares[0] / width + epsilon);
    if (rstds && row < rows && threadIdx.x == 0) rstds[row] = rstd;

#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        if (is_outside(chunk)) continue;
        u32 column = own_column(chunk);
        float weights[VEC], outputs[VEC] = {};
        load_weights(weights, weight + column);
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

// Adds up what the block's rows of threads hold, and stores that in `sums`, [width].
INLINE void store_column_sums(float* sums, float (&values)[CHUNKS][VEC], u32 width, float* scratch) {
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        __syncthreads();
        store(scratch + (threadIdx.y * blockDim.x + threadIdx.x) * VEC, values[chunk]);
        __syncthreads();
        if (threadIdx.y > 0 || own_column(chunk) >= width) continue;
        for (u32 row = 1; row < blockDim.y; row++) {
            load_and_add(values[chunk], scratch + (row * blockDim.x + threadIdx.x) * VEC);
        }
        store(sums + own_column(chunk), values[chunk]);
    }
}

// dy, saved, dsum, dx and dx_rounded are [rows, width]. `saved` is
// z, or y if `is_y`. `dsum` is the residual's gradient, and null without a residual. `dx_rounded` is a
// copy of dx, or null. If it `accumulates`, it adds to dx. `partial_sums` is [vectors, blocks, width]:
// each block's part of the first one, two or three of dweight, dbias and dx_bias.
//
//     dz = after(dy) × weight          dsum = (dz - mean(dz) - z × mean(dz × z)) × rstd
//     dx = before(dsum)                dx_bias = Σ rows of dx
//     dbias = Σ rows of after(dy)      dweight = Σ rows of after(dy) × z
KERNEL __launch_bounds__(MAX_THREADS, CHUNKS == 1 ? 2 : 1)
layer_norm_backward(const DY* dy, Dropout after, const T* saved, u32 is_y, const float* rstds,
                    const float* weight, Dropout before, float* dsum, X* dx, T* dx_rounded, u32 accumulates,
                    float* partial_sums, u32 vectors, u32 rows, u32 width) {
    __shared__ float scratch[2][2][MAX_THREADS / WARP];
    __shared__ float4 columns[MAX_THREADS * VEC / 4];
    await_earlier_kernels();
    float dweight[CHUNKS][VEC] = {}, dbias[CHUNKS][VEC] = {}, dx_bias[CHUNKS][VEC] = {};
    for (u32 first = blockIdx.x * blockDim.y, turn = 0; first < rows; first += gridDim.x * blockDim.y, turn ^= 1) {
        u32 row = from_the_end(first + threadIdx.y, rows);
        u64 start = (u64)row * width;
        auto is_outside = [&](int chunk) { return row >= rows || own_column(chunk) >= width; };
        float rstd = rstds[min(row, rows - 1)];
        float dz[CHUNKS][VEC], z[CHUNKS][VEC], earlier[CHUNKS][VEC] = {}, sums[2] = {};
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            if (is_outside(chunk)) continue;
            u32 column = own_column(chunk);
            float weights[VEC];
            load(dz[chunk], dy + start + column);
            load(z[chunk], saved + start + column);
            if (accumulates) load(earlier[chunk], dx + start + column);
            load_weights(weights, weight + column);
            after.apply(dz[chunk], row, column);
#pragma unroll
            for (int i = 0; i < VEC; i++) {
                if (is_y) z[chunk][i] = __fdividef(z[chunk][i], weights[i]);
                dweight[chunk][i] += dz[chunk][i] * z[chunk][i];
                dbias[chunk][i] += dz[chunk][i];
                dz[chunk][i] *= weights[i];
                sums[0] += dz[chunk][i];
                sums[1] += dz[chunk][i] * z[chunk][i];
            }
        }
        sum_over_row(sums, scratch[turn]);
        float mean = sums[0] / width, slope = sums[1] / width;
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            if (is_outside(chunk)) continue;
            u32 column = own_column(chunk);
            float gradients[VEC];
#pragma unroll
            for (int i = 0; i < VEC; i++) gradients[i] = (dz[chunk][i] - mean - z[chunk][i] * slope) * rstd;
            if (dsum) store(dsum + start + column, gradients);
            before.apply(gradients, row, column);
#pragma unroll
            for (int i = 0; i < VEC; i++) {
                dx_bias[chunk][i] += gradients[i];
                gradients[i] += earlier[chunk][i];
            }
            store(dx + start + column, gradients);
            if (dx_rounded) store(dx_rounded + start + column, gradients);
        }
    }

    float* own = partial_sums + (u64)blockIdx.x * width;
    u64 vector = (u64)gridDim.x * width;
    store_column_sums(own, dweight, width, (float*)columns);
    if (vectors > 1) store_column_sums(own + vector, dbias, width, (float*)columns);
    if (vectors > 2) store_column_sums(own + 2 * vector, dx_bias, width, (float*)columns);
}
