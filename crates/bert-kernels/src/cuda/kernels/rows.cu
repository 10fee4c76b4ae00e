// Moving whole rows: embeddings, picking and converting. blockIdx.x is the row that is written,
// and a thread takes VEC of its columns.
//
// Defined by the host: IN and OUT, the types; VEC, a divisor of the width.

#include "common.cuh"

INLINE u32 own_column() { return (blockIdx.y * blockDim.x + threadIdx.x) * VEC; }

// y[row] = dropout(x[rows[row]]) × factor + addend[row]. If `rows` is null, it reads x[row]. x is
// [any, width], rows is [gridDim.x], and y is [gridDim.x, width]. `factor` is [1] or null, and `addend`
// is like y, y itself, or null.
KERNEL copy_rows(const IN* x, const u32* rows, Dropout dropout, const float* factor, const OUT* addend,
                 OUT* y, u32 width) {
    await_earlier_kernels();
    u32 row = blockIdx.x, column = own_column();
    if (column >= width) return;
    float values[VEC];
    load(values, x + (u64)(rows ? rows[row] : row) * width + column);
    dropout.apply(values, row, column);
#pragma unroll
    for (int i = 0; i < VEC; i++) values[i] *= factor ? *factor : 1.0f;
    u64 at = (u64)row * width + column;
    if (addend) load_and_add(values, addend + at);
    store(y + at, values);
}

// y[token] = Σ table[rows[token]], over the tables that are not null. Each table is [any, width],
// its rows are [tokens], and y is [tokens, width].
KERNEL embed(const IN* first, const u32* first_rows, const IN* second, const u32* second_rows,
             const IN* third, const u32* third_rows, OUT* y, u32 width) {
    await_earlier_kernels();
    u32 token = blockIdx.x, column = own_column();
    if (column >= width) return;
    float sums[VEC];
    load(sums, first + (u64)first_rows[token] * width + column);
    if (second) load_and_add(sums, second + (u64)second_rows[token] * width + column);
    if (third) load_and_add(sums, third + (u64)third_rows[token] * width + column);
    store(y + (u64)token * width + column, sums);
}

// The rows order[start..end] of x are summed into the row `destination` of y.
struct Group {
    u32 start;
    u32 end;
    u32 destination;
};

// The backward pass of `embed` and of picking rows, like PyTorch's index_add. x and y are
// [any, width]. A block takes a group, and no two groups have the same destination.
//
//     y[destination] = Σ x[order[start..end]] + (accumulates ? y[destination] : 0)
KERNEL sum_groups(const IN* x, const u32* order, const Group* groups, OUT* y, u32 accumulates, u32 width) {
    await_earlier_kernels();
    u32 column = own_column();
    if (column >= width) return;
    Group group = groups[blockIdx.x];
    float sums[VEC] = {};
#pragma unroll 16
    for (u32 at = group.start; at < group.end; at++) {
        load_and_add(sums, x + (u64)order[at] * width + column);
    }
    OUT* to = y + (u64)group.destination * width + column;
    if (accumulates) load_and_add(sums, to);
    store(to, sums);
}
