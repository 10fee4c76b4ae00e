// A linear layer's bias and activation, or its gate, on the output of its matmul.
//
//     y = f(x + bias)        dx = dy × f'(x + bias)        dbias = Σ dx
//
// Defined by the host: T, the type; VEC, a divisor of the width; ACTIVATION, a name from below.
// A thread takes VEC columns of `rows_per_block` rows, so it loads its biases once.

#include "common.cuh"

struct Point {
    float value;
    float slope;
};

INLINE Point identity(float z) { return {z, 1.0f}; }

INLINE Point hyperbolic_tangent(float z) {
    float value = tanhf(z);
    return {value, 1.0f - value * value};
}

// The normal tail is formula 7.1.26 of Abramowitz and Stegun, whose error is below 1.5e-7. It
// shares its exponential with the slope.
INLINE Point gelu(float z) {
    float bell = __expf(-0.5f * z * z);
    float t = __fdividef(1.0f, 1.0f + 0.3275911f * 0.70710678f * fabsf(z));
    float series =
        0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
    float tail = 0.5f * t * series * bell;
    float below = z > 0.0f ? 1.0f - tail : tail;
    return {z * below, below + z * bell * 0.39894228f};
}

INLINE Point relu(float z) { return {z <= 0.0f ? 0.0f : z, z <= 0.0f ? 0.0f : 1.0f}; }

INLINE Point sigmoid(float z) {
    float small = __expf(-fabsf(z));
    float upper = __fdividef(1.0f, 1.0f + small);
    return {z < 0.0f ? small * upper : upper, small * upper * upper};
}

INLINE Point silu(float z) {
    Point share = sigmoid(z);
    return {z * share.value, share.value + z * share.slope};
}

INLINE Point approximate_gelu(float z) {
    constexpr float LINEAR = 1.595769f, CUBIC = LINEAR * 0.044715f;
    Point share = sigmoid(z * (LINEAR + CUBIC * z * z));
    return {z * share.value, share.value + z * share.slope * (LINEAR + 3.0f * CUBIC * z * z)};
}

// y = f(x + bias). x and y are [rows, width], and bias is [width] or null.
KERNEL activate(const T* __restrict__ x, const float* __restrict__ bias, T* __restrict__ y,
                u32 rows, u32 rows_per_block, u32 width) {
    u32 column = (blockIdx.y * blockDim.x + threadIdx.x) * VEC;
    if (column >= width) return;
    float biases[VEC] = {};
    if (bias) load(biases, bias + column);
    u32 first = blockIdx.x * rows_per_block;
    u32 end = min(first + rows_per_block, rows);
#pragma unroll 4
    for (u32 row = first; row < end; row++) {
        u64 at = (u64)row * width + column;
        float values[VEC];
        load(values, x + at);
#pragma unroll
        for (int i = 0; i < VEC; i++) values[i] = ACTIVATION(values[i] + biases[i]).value;
        store(y + at, values);
    }
}

// dx = dy × f'(x + bias), all [rows, width] but the bias. `partial_sums` is
// [blocks, width], each block's part of dbias = Σ rows of dx.
KERNEL activate_backward(const T* __restrict__ x, const float* __restrict__ bias,
                         const T* __restrict__ dy, T* __restrict__ dx,
                         float* __restrict__ partial_sums, u32 rows, u32 rows_per_block, u32 width) {
    u32 column = (blockIdx.y * blockDim.x + threadIdx.x) * VEC;
    if (column >= width) return;
    float biases[VEC] = {};
    if (bias) load(biases, bias + column);
    float sums[VEC] = {};
    u32 first = blockIdx.x * rows_per_block;
    u32 end = min(first + rows_per_block, rows);
#pragma unroll 4
    for (u32 row = first; row < end; row++) {
        u64 at = (u64)row * width + column;
        float values[VEC], gradients[VEC];
        load(values, x + at);
        load(gradients, dy + at);
#pragma unroll
        for (int i = 0; i < VEC; i++) {
            gradients[i] *= ACTIVATION(values[i] + biases[i]).slope;
            sums[i] += gradients[i];
        }
        store(dx + at, gradients);
    }
    if (bias) store(partial_sums + (u64)blockIdx.x * width + column, sums);
}

// y = dropout(f(a) × b), where a and b are the halves of a row of x. x is [rows, 2 × width], and y is
// [rows, width]. A block takes one row.
KERNEL gate(const T* __restrict__ x, Dropout dropout, T* __restrict__ y, u32 width) {
    u32 row = blockIdx.x, column = (blockIdx.y * blockDim.x + threadIdx.x) * VEC;
    if (column >= width) return;
    const T* own = x + (u64)row * 2 * width + column;
    float a[VEC], b[VEC];
    load(a, own);
    load(b, own + width);
#pragma unroll
    for (int i = 0; i < VEC; i++) b[i] *= ACTIVATION(a[i]).value;
    dropout.apply(b, row, column);
    store(y + (u64)row * width + column, b);
}

// Overwrites the halves of x by da = dropout(dy) × f'(a) × b and db = dropout(dy) × f(a).
KERNEL gate_backward(T* __restrict__ x, Dropout dropout, const T* __restrict__ dy, u32 width) {
    u32 row = blockIdx.x, column = (blockIdx.y * blockDim.x + threadIdx.x) * VEC;
    if (column >= width) return;
    T* own = x + (u64)row * 2 * width + column;
    float a[VEC], b[VEC], gradients[VEC];
    load(a, own);
    load(b, own + width);
    load(gradients, dy + (u64)row * width + column);
    dropout.apply(gradients, row, column);
#pragma unroll
    for (int i = 0; i < VEC; i++) {
        Point point = ACTIVATION(a[i]);
        a[i] = gradients[i] * point.slope * b[i];
        b[i] = gradients[i] * point.value;
    }
    store(own, a);
    store(own + width, b);
}
