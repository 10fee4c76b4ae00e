// Tiles of half-precision numbers in shared memory, and their way to and from global memory.
//
// Defined by the host: T, bf16 or f16; D, the head size.
//
// A block of four warps works on tiles of 64 rows by D columns, and each warp owns 16 rows of the
// results. An accumulator `float[N / 8][4]` is those 16 rows by N columns: a lane holds the rows
// own_row(0) and own_row(1), and in each eight columns the two from own_column(). Element e lies in
// the row e / 2, at the column e % 2.

#pragma once

#include "common.cuh"

constexpr u32 TILE = 64;
constexpr u32 THREADS = 128;

// A piece is 16 bytes, the most that a thread moves at once.
constexpr u32 PIECES_IN_ROW = D / 8;

// The pieces of a row are swizzled, which puts a column of eight rows into different banks. With
// D = 64 this is the 128-byte swizzle that Hopper's tensor cores read.
struct alignas(1024) Tile {
    T values[TILE * D];

    INLINE T* at(u32 row, u32 column) {
        u32 piece = column / 8 ^ row / (64 / D) % PIECES_IN_ROW;
        return values + row * D + piece * 8 + column % 8;
    }
};

INLINE u32 lane() { return threadIdx.x % WARP; }
INLINE u32 first_row_of_warp() { return threadIdx.x / WARP * 16; }
INLINE u32 own_row(int half) { return first_row_of_warp() + lane() / 4 + 8 * half; }
INLINE u32 own_column() { return lane() % 4 * 2; }

// To and from global memory a thread moves a piece at a time, always in the same columns.
constexpr u32 ROWS_AT_ONCE = THREADS / PIECES_IN_ROW;
INLINE u32 moved_row(int turn) { return threadIdx.x / PIECES_IN_ROW + turn * ROWS_AT_ONCE; }
INLINE u32 moved_column() { return threadIdx.x % PIECES_IN_ROW * 8; }

INLINE u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// Starts to copy a piece into shared memory, or zeros if not `is_real`. Turing copies at once.
INLINE void start_copy(void* to, const void* from, bool is_real = true) {
#if ARCH >= 80
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(to)), "l"(from), "r"(is_real ? 16 : 0)
                 : "memory");
#else
    *(uint4*)to = is_real ? *(const uint4*)from : uint4{};
#endif
}

// Waits for the copies of all the block's threads.
INLINE void finish_copies() {
#if ARCH >= 80
    asm volatile("cp.async.wait_all;" : : : "memory");
#endif
#if ARCH == 90 && defined(__CUDA_ARCH_FEAT_SM90_ALL)
    // Hopper's tensor cores read shared memory by another path than the one that wrote it.
    asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
#endif
    __syncthreads();
}

// Starts to copy the rows from `first` on. Those from `end` on become zeros.
INLINE void start_copy(Tile& tile, const T* rows, u32 stride, u32 first, u32 end) {
#pragma unroll
    for (int turn = 0; turn < TILE / ROWS_AT_ONCE; turn++) {
        u32 row = first + moved_row(turn);
        const T* from = rows + (u64)min(row, end - 1) * stride + moved_column();
        start_copy(tile.at(moved_row(turn), moved_column()), from, row < end);
    }
}

// Rounds an accumulator, times `factor`, into a tile.
INLINE void write_tile(Tile& tile, const float (&c)[D / 8][4], float factor) {
#pragma unroll
    for (int i = 0; i < D / 4; i++) {
        int n = i / 2, half = i % 2;
        *(u32*)tile.at(own_row(half), 8 * n + own_column()) =
            T::pack(c[n][2 * half] * factor, c[n][2 * half + 1] * factor);
    }
}

// Copies a tile to the rows from `first` on, up to `end`.
INLINE void store_tile(T* rows, u32 stride, u32 first, u32 end, Tile& tile) {
#pragma unroll
    for (int turn = 0; turn < TILE / ROWS_AT_ONCE; turn++) {
        u32 row = first + moved_row(turn);
        if (row >= end) continue;
        *(uint4*)(rows + (u64)row * stride + moved_column()) = *(const uint4*)tile.at(moved_row(turn), moved_column());
    }
}

// Sums each column over the first `rows` rows. `scratch` is a tile that no thread uses any more.
INLINE void store_column_sums(float* sums, Tile& tile, u32 rows, Tile& scratch) {
    float own[8] = {};
#pragma unroll
    for (int turn = 0; turn < TILE / ROWS_AT_ONCE; turn++) {
        if (moved_row(turn) < rows) load_and_add(own, tile.at(moved_row(turn), moved_column()));
    }
    float* partial_sums = (float*)scratch.values;
    store(partial_sums + moved_row(0) * D + moved_column(), own);
    __syncthreads();
    if (threadIdx.x >= D) return;
    float sum = 0.0f;
#pragma unroll
    for (u32 row = 0; row < ROWS_AT_ONCE; row++) sum += partial_sums[row * D + threadIdx.x];
    sums[threadIdx.x] = sum;
}
