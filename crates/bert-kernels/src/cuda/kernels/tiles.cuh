// Tiles of bf16 in shared memory, and their matmuls on tensor cores. Needs sm_80.
//
// Defined by the host: D, the head size; HAS_BIAS, without which no bias is read or summed.
//
// A block of four warps works on tiles of 64 rows by D columns, and each warp owns 16 rows of the
// results. An accumulator `float[N / 8][4]` is those 16 rows by N columns: a lane holds the rows
// own_row(0) and own_row(1), and in each eight columns the two from own_column(). Element e lies in
// the row e / 2, at the column e % 2.

#pragma once

#include "common.cuh"

constexpr u32 TILE = 64;
constexpr u32 THREADS = 128;

// Rows are padded by 16 bytes, which puts eight successive rows into different banks.
struct alignas(16) Tile {
    bf16 at[TILE][D + 8];
};

// A warp's 16 rows of a tile, as the left factor of `mma`.
typedef u32 Fragments[D / 16][4];

INLINE u32 lane() { return threadIdx.x % WARP; }
INLINE u32 first_row_of_warp() { return threadIdx.x / WARP * 16; }
INLINE u32 own_row(int half) { return first_row_of_warp() + lane() / 4 + 8 * half; }
INLINE u32 own_column() { return lane() % 4 * 2; }

// To and from global memory a thread moves 16 bytes at a time, always in the same columns.
constexpr u32 ROWS_AT_ONCE = THREADS / (D / 8);
INLINE u32 moved_row(int turn) { return threadIdx.x / (D / 8) + turn * ROWS_AT_ONCE; }
INLINE u32 moved_column() { return threadIdx.x % (D / 8) * 8; }

INLINE u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// Starts to copy 16 bytes into shared memory, or zeros if not `is_real`.
INLINE void start_copy(void* to, const void* from, bool is_real) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(to)), "l"(from), "r"(is_real ? 16 : 0)
                 : "memory");
}

// Waits for this thread's copies. Others see them after the next barrier.
INLINE void finish_copies() { asm volatile("cp.async.wait_all;" : : : "memory"); }

// Starts to copy the rows from `first` on. Those from `end` on become zeros.
INLINE void start_copy(Tile& tile, const bf16* rows, u32 stride, u32 first, u32 end) {
#pragma unroll
    for (int turn = 0; turn < TILE / ROWS_AT_ONCE; turn++) {
        u32 row = first + moved_row(turn);
        const bf16* from = rows + (u64)min(row, end - 1) * stride + moved_column();
        start_copy(&tile.at[moved_row(turn)][moved_column()], from, row < end);
    }
}

// The biases of the columns that this thread moves, in bf16 as under autocast.
INLINE uint4 load_bias(const float* bias) {
    float b[8] = {};
    if (HAS_BIAS) load(b, bias + moved_column());
    return uint4{pack(b[0], b[1]), pack(b[2], b[3]), pack(b[4], b[5]), pack(b[6], b[7])};
}

INLINE u32 add_pairs(u32 a, u32 b) {
    constexpr u32 ONES = 0x3f803f80u;
    u32 sum;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(ONES), "r"(b));
    return sum;
}

// Adds the biases to what this thread has copied, which needs no barrier first.
INLINE void add_bias(Tile& tile, uint4 bias) {
    if (!HAS_BIAS) return;
#pragma unroll
    for (int turn = 0; turn < TILE / ROWS_AT_ONCE; turn++) {
        uint4* place = (uint4*)&tile.at[moved_row(turn)][moved_column()];
        uint4 old = *place;
        *place = uint4{add_pairs(old.x, bias.x), add_pairs(old.y, bias.y), add_pairs(old.z, bias.z),
                       add_pairs(old.w, bias.w)};
    }
}

// Four 8 × 8 matrices. Each eight lanes give the rows of one.
INLINE void load_matrices(u32 (&to)[4], const bf16* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
}

INLINE void load_matrices_transposed(u32 (&to)[4], const bf16* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// c[16 × 8] += a[16 × 16] × b[16 × 8]
INLINE void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

INLINE void load_fragments(Fragments& fragments, const Tile& tile) {
#pragma unroll
    for (int k = 0; k < D / 16; k++) {
        load_matrices(fragments[k], &tile.at[first_row_of_warp() + lane() % 16][16 * k + lane() / 16 * 8]);
    }
}

// c[16 × N] += a × bᵀ, where b is the N rows of the tile from `first` on.
template <int EIGHTS>
INLINE void multiply_by_transposed(float (&c)[EIGHTS][4], const Fragments& a, const Tile& tile, u32 first) {
#pragma unroll
    for (int k = 0; k < D / 16; k++) {
#pragma unroll
        for (int n = 0; n < EIGHTS; n += 2) {
            u32 b[4];
            u32 row = first + 8 * n + lane() / 16 * 8 + lane() % 8;
            load_matrices(b, &tile.at[row][16 * k + lane() / 8 % 2 * 8]);
            mma(c[n], a[k], b[0], b[1]);
            mma(c[n + 1], a[k], b[2], b[3]);
        }
    }
}

// c[16 × D] += a[16 × N] × b, where b is the N rows of the tile from `first` on. An accumulator's
// layout is that of a left factor, so `a` only has to be rounded.
template <int EIGHTS>
INLINE void multiply(float (&c)[D / 8][4], const float (&a)[EIGHTS][4], const Tile& tile, u32 first) {
#pragma unroll
    for (int k = 0; k < EIGHTS; k += 2) {
        u32 rounded[4] = {pack(a[k][0], a[k][1]), pack(a[k][2], a[k][3]),
                          pack(a[k + 1][0], a[k + 1][1]), pack(a[k + 1][2], a[k + 1][3])};
#pragma unroll
        for (int n = 0; n < D / 8; n += 2) {
            u32 b[4];
            load_matrices_transposed(b, &tile.at[first + 8 * k + lane() % 16][8 * n + lane() / 16 * 8]);
            mma(c[n], rounded, b[0], b[1]);
            mma(c[n + 1], rounded, b[2], b[3]);
        }
    }
}

// Rounds an accumulator into a tile, with a factor for each of the lane's two rows.
INLINE void write_tile(Tile& tile, const float (&c)[D / 8][4], float upper, float lower) {
#pragma unroll
    for (int n = 0; n < D / 8; n++) {
        *(u32*)&tile.at[own_row(0)][8 * n + own_column()] = pack(c[n][0] * upper, c[n][1] * upper);
        *(u32*)&tile.at[own_row(1)][8 * n + own_column()] = pack(c[n][2] * lower, c[n][3] * lower);
    }
}

// Copies a tile to the rows from `first` on, up to `end`.
INLINE void store_tile(bf16* rows, u32 stride, u32 first, u32 end, const Tile& tile) {
#pragma unroll
    for (int turn = 0; turn < TILE / ROWS_AT_ONCE; turn++) {
        u32 row = first + moved_row(turn);
        if (row >= end) continue;
        *(uint4*)(rows + (u64)row * stride + moved_column()) =
            *(const uint4*)&tile.at[moved_row(turn)][moved_column()];
    }
}

// Sums each column over the first `rows` rows.
INLINE void store_column_sums(float* sums, const Tile& tile, u32 rows) {
    if (!HAS_BIAS || threadIdx.x >= D) return;
    float sum = 0.0f;
#pragma unroll 8
    for (u32 row = 0; row < rows; row++) sum += widen(tile.at[row][threadIdx.x]);
    sums[threadIdx.x] = sum;
}
