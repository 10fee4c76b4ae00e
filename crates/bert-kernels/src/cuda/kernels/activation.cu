// A linear layer's bias and activation, or its gate, on the output of its matmul.
//
//     y = f(x + bias)        dx = dy × f'(x + bias)        dbias = Σ dx
//
// Defined by the host: T, the type; VEC, a divisor of the width; ACTIVATION, a name from below; ROWS.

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

// A thread takes VEC columns. The grid is rows by parts of a row, and blocks start in the order of x
// first, so they are numbered anew to make those of one row run together.
struct Place {
    u32 block, column;

    INLINE Place() {
        u32 started = blockIdx.y * gridDim.x + blockIdx.x;
        block = started / gridDim.y;
        column = (started % gridDim.y * blockDim.x + threadIdx.x) * VEC;
    }
};

// y = f(x + bias). x and y are [rows, width], and bias is [width] or null. A block takes ROWS rows.
KERNEL activate(const T* x, const float* bias, T* y, u32 rows, u32 width) {
    await_earlier_kernels();
    auto [block, column] = Place();
    if (column >= width) return;
    float biases[VEC] = {}, values[ROWS][VEC];
    if (bias) load(biases, bias + column);
#pragma unroll
    for (u32 turn = 0; turn < ROWS; turn++) {
        load(values[turn], x + (u64)from_the_end(min(block * ROWS + turn, rows - 1), rows) * width + column);
    }
#pragma unroll
    for (u32 turn = 0; turn < ROWS; turn++) {
        u32 row = from_the_end(block * ROWS + turn, rows);
#pragma unroll
        for (int i = 0; i < VEC; i++) values[turn][i] = ACTIVATION(values[turn][i] + biases[i]).value;
        if (row < rows) store(y + (u64)row * width + column, values[turn]);
    }
}

// dx = dy × f'(x + bias), all [rows, width] but the bias. `partial_sums` is
// [blocks, width], each block's part of dbias = Σ rows of dx.
KERNEL activate_backward(const T* x, const float* bias, const T* dy, T* dx, float* partial_sums, u32 rows,
                         u32 width) {
    await_earlier_kernels();
    auto [block, column] = Place();
    if (column >= width) return;
    float biases[VEC] = {}, sums[VEC] = {};
    if (bias) load(biases, bias + column);
    for (u32 first = block * 2; first < rows; first += gridDim.x * 2) {
        float values[2][VEC], gradients[2][VEC];
#pragma unroll
        for (u32 turn = 0; turn < 2; turn++) {
            u64 at = (u64)from_the_end(min(first + turn, rows - 1), rows) * width + column;
            load(values[turn], x + at);
            load(gradients[turn], dy + at);
        }
#pragma unroll
        for (u32 turn = 0; turn < 2; turn++) {
            u32 row = from_the_end(first + turn, rows);
#pragma unroll
            for (int i = 0; i < VEC; i++) {
                gradients[turn][i] *= ACTIVATION(values[turn][i] + biases[i]).slope;
                sums[i] += row < rows ? gradients[turn][i] : 0.0f;
            }
            if (row < rows) store(dx + (u64)row * width + column, gradients[turn]);
        }
    }
    if (bias) store(partial_sums + (u64)block * width + column, sums);
}

// y = dropout(f(a) × b), where a and b are the halves of a row of x. x is [rows, 2 × width], and y is
// [rows, width].
KERNEL gate(const T* x, Dropout dropout, T* y, u32 rows, u32 width) {
    await_earlier_kernels();
    auto [row, column] = vector_of_thread(rows, width);
    if (row >= rows) return;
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
KERNEL gate_backward(T* x, Dropout dropout, const T* dy, u32 rows, u32 width) {
    await_earlier_kernels();
    auto [row, column] = vector_of_thread(rows, width);
    if (row >= rows) return;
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
