// Sums over rows, for the gradients of biases and norms. They have two levels and no atomics, so
// their order is fixed and a run repeats to the bit.
//
// Defined by the host: T, the type; VEC, a divisor of the width; MAX_SUMS.

#include "common.cuh"

// The first level, where no other kernel gives it: partial_sums[block] = Σ x[row] over the block's
// `rows_per_block` rows. x is [rows, width], and partial_sums is [blocks, width].
KERNEL sum_rows(const T* x, float* partial_sums, u32 rows, u32 rows_per_block, u32 width) {
    await_earlier_kernels();
    u32 column = (blockIdx.y * blockDim.x + threadIdx.x) * VEC;
    if (column >= width) return;
    float sums[VEC] = {};
    u32 first = blockIdx.x * rows_per_block;
    u32 end = min(first + rows_per_block, rows);
#pragma unroll 4
    for (u32 row = first; row < end; row++) load_and_add(sums, x + (u64)row * width + column);
    store(partial_sums + (u64)blockIdx.x * width + column, sums);
}

// One vector's gradient. The blocks from `first_block` up to the next vector's take it.
struct VectorSum {
    const float* partial_sums;
    float* gradient;
    u32 rows;
    u32 stride;
    u32 width;
    u32 accumulates;
    u32 first_block;
};

struct VectorSums {
    VectorSum at[MAX_SUMS];
};

constexpr u32 ROW_LANES = 16;

// The second level, for `count` vectors: gradient[column] = Σ partial_sums[row, column] over the rows,
// added to the old gradient if that accumulates. partial_sums is [rows, stride], and gradient is
// [width]. A block is WARP columns by ROW_LANES rows.
KERNEL finish_sums(const VectorSums all, u32 count) {
    __shared__ float sums[ROW_LANES][WARP];
    await_earlier_kernels();
    VectorSum own = all.at[owner_of_block(count, [&](u32 index) { return all.at[index].first_block; })];
    u32 column = (blockIdx.x - own.first_block) * WARP + threadIdx.x;
    float sum = 0.0f;
    if (column < own.width) {
#pragma unroll 8
        for (u32 row = threadIdx.y; row < own.rows; row += ROW_LANES) {
            sum += own.partial_sums[(u64)row * own.stride + column];
        }
    }
    sums[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y > 0 || column >= own.width) return;
#pragma unroll
    for (u32 lane = 1; lane < ROW_LANES; lane++) sum += sums[lane][threadIdx.x];
    own.gradient[column] = own.accumulates ? own.gradient[column] + sum : sum;
}
