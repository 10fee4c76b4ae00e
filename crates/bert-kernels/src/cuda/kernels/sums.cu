// Sums over rows, for the gradients of biases and norms. They have two levels and no atomics, so
// their order is fixed and a run repeats to the bit.
//
// Defined by the host: T, the type; VEC, a divisor of the width.

#include "common.cuh"

// The first level, where no other kernel gives it: partial_sums[block] = Σ x[row] over the block's
// `rows_per_block` rows. x is [rows, width], and partial_sums is [blocks, width].
KERNEL sum_rows(const T* __restrict__ x, float* __restrict__ partial_sums, u32 rows,
                u32 rows_per_block, u32 width) {
    u32 column = (blockIdx.y * blockDim.x + threadIdx.x) * VEC;
    if (column >= width) return;
    float sums[VEC] = {};
    u32 first = blockIdx.x * rows_per_block;
    u32 end = min(first + rows_per_block, rows);
#pragma unroll 4
    for (u32 row = first; row < end; row++) load_and_add(sums, x + (u64)row * width + column);
    store(partial_sums + (u64)blockIdx.x * width + column, sums);
}

struct Destination {
    float* values;
    u32 accumulates;
};

constexpr u32 ROW_LANES = 16;

// The second level: gradient[column] = Σ partial_sums[vector, row, column] over the rows, added to
// the old gradient if that accumulates. partial_sums is [vectors, rows, stride], and each of up to
// three gradients is [width] or null.
// A block is WARP columns by ROW_LANES rows; blockIdx.y is the vector.
KERNEL finish_sums(const float* __restrict__ partial_sums, Destination first, Destination second,
                   Destination third, u32 rows, u32 stride, u32 width) {
    __shared__ float sums[ROW_LANES][WARP];
    Destination to = first;
    if (blockIdx.y == 1) to = second;
    if (blockIdx.y == 2) to = third;
    if (!to.values) return;
    u32 column = blockIdx.x * WARP + threadIdx.x;
    float sum = 0.0f;
    if (column < width) {
        const float* own = partial_sums + (u64)blockIdx.y * rows * stride + column;
#pragma unroll 8
        for (u32 row = threadIdx.y; row < rows; row += ROW_LANES) sum += own[(u64)row * stride];
    }
    sums[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y > 0 || column >= width) return;
#pragma unroll
    for (u32 lane = 1; lane < ROW_LANES; lane++) sum += sums[lane][threadIdx.x];
    to.values[column] = to.accumulates ? to.values[column] + sum : sum;
}
