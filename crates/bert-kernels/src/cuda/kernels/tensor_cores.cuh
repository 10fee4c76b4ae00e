// Matmuls of a warp's rows with a tile in shared memory. Needs sm_75.
//
// On Hopper the block's four warps multiply together and in the background, so a result must go
// through `wait_for` before it is read, and before its tile is overwritten.

#pragma once

#include "tiles.cuh"

#if ARCH == 90 && defined(__CUDA_ARCH_FEAT_SM90_ALL) && D == 64
#define USES_WGMMA 1
#else
#define USES_WGMMA 0
#endif

// The types of an instruction's factors, such as "bf16.bf16". T has the name that PTX gives it.
#define QUOTED(text) #text
#define NAME_OF(type) QUOTED(type)
#define FACTOR_TYPES NAME_OF(T) "." NAME_OF(T)

// A warp's 16 rows by 16 × SIXTEENS columns, as the left factor of a matmul.
template <int SIXTEENS>
struct Fragments {
    u32 at[SIXTEENS][4];
};

// An accumulator's layout is that of a left factor, so it only has to be rounded.
template <int EIGHTS>
INLINE Fragments<EIGHTS / 2> rounded(const float (&c)[EIGHTS][4]) {
    Fragments<EIGHTS / 2> fragments;
#pragma unroll
    for (int i = 0; i < 2 * EIGHTS; i++) {
        fragments.at[i / 4][i % 4] = T::pack(c[i / 2][i % 2 * 2], c[i / 2][i % 2 * 2 + 1]);
    }
    return fragments;
}

#if USES_WGMMA

// Keeps the compiler from moving a use of the accumulator across the neighbouring instruction.
template <int EIGHTS>
INLINE void pin(float (&c)[EIGHTS][4]) {
#pragma unroll
    for (int i = 0; i < 4 * EIGHTS; i++) asm volatile("" : "+f"(c[i / 4][i % 4]) : : "memory");
}

// The matrix descriptor of a tile from this row, a multiple of 8, and column on: its address, 1,024
// bytes from one group of eight rows to the next, and the 128-byte swizzle.
INLINE u64 descriptor(Tile& tile, u32 row, u32 column) {
    u32 address = shared_address(tile.values + row * D + column);
    return 1ull << 62 | (1024ull >> 4) << 32 | 1u << 16 | address >> 4;
}

#define EIGHT_COLUMNS(c) "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
#define COLUMNS_32(c) EIGHT_COLUMNS((c)[0]), EIGHT_COLUMNS((c)[1]), EIGHT_COLUMNS((c)[2]), EIGHT_COLUMNS((c)[3])
#define REGISTERS_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define REGISTERS_32 REGISTERS_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"

// c[64 × N] = a[64 × 16] × b[N × 16]ᵀ + (ACCUMULATES ? c : 0), with both factors in tiles.
template <int ACCUMULATES>
INLINE void wgmma(float (&c)[8][4], u64 a, u64 b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." FACTOR_TYPES " {" REGISTERS_32 "}, %32, %33, %34, 1, 1, 0, 0;"
                 : COLUMNS_32(c), COLUMNS_32(c + 4)
                 : "l"(a), "l"(b), "n"(ACCUMULATES));
}

template <int ACCUMULATES>
INLINE void wgmma(float (&c)[4][4], u64 a, u64 b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n32k16.f32." FACTOR_TYPES " {" REGISTERS_16 "}, %16, %17, %18, 1, 1, 0, 0;"
                 : COLUMNS_32(c)
                 : "l"(a), "l"(b), "n"(ACCUMULATES));
}

// c[64 × 64] += a[64 × 16] × b[16 × 64], with a in registers.
INLINE void wgmma(float (&c)[8][4], const u32 (&a)[4], u64 b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." FACTOR_TYPES " {" REGISTERS_32 "}, {%32, %33, %34, %35}, %36, 1, 1, 1, 1;"
                 : COLUMNS_32(c), COLUMNS_32(c + 4)
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));
}

// A left factor that is used again and again. It must stay in its tile: NVRTC up to 13.0 takes registers
// that only wgmma reads for free after a loop's first turn, and overwrites them.
struct HeldRows {
    Tile& tile;

    INLINE HeldRows(Tile& tile) : tile(tile) {}
};

template <int EIGHTS>
INLINE void begin_matmul(float (&c)[EIGHTS][4]) {
    pin(c);
    asm volatile("wgmma.fence.sync.aligned;" : : : "memory");
}

INLINE void end_matmul() { asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory"); }

// Waits for the matmul into c, after which LATER others have been started.
template <int LATER = 0, int EIGHTS>
INLINE void wait_for(float (&c)[EIGHTS][4]) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(LATER) : "memory");
    pin(c);
}

// c[16 × N] = a × bᵀ, where b is the N rows of the tile from `first` on.
template <int EIGHTS>
INLINE void multiply_by_transposed(float (&c)[EIGHTS][4], const HeldRows& a, Tile& tile, u32 first) {
    begin_matmul(c);
    wgmma<0>(c, descriptor(a.tile, 0, 0), descriptor(tile, first, 0));
#pragma unroll
    for (int k = 1; k < D / 16; k++) wgmma<1>(c, descriptor(a.tile, 0, 16 * k), descriptor(tile, first, 16 * k));
    end_matmul();
}

// c[16 × D] += a[16 × N] × b, where b is the N rows of the tile from `first` on.
template <int SIXTEENS>
INLINE void multiply(float (&c)[D / 8][4], Fragments<SIXTEENS> a, Tile& tile, u32 first) {
#pragma unroll
    for (int i = 0; i < 4 * SIXTEENS; i++) asm volatile("" : "+r"(a.at[i / 4][i % 4]) : : "memory");
    begin_matmul(c);
#pragma unroll
    for (int k = 0; k < SIXTEENS; k++) wgmma(c, a.at[k], descriptor(tile, first + 16 * k, 0));
    end_matmul();
}

#else

// Four 8 × 8 matrices. Each eight lanes give the rows of one.
INLINE void load_matrices(u32 (&to)[4], const T* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// A left factor that is used again and again. It goes into registers, which frees its tile.
struct HeldRows : Fragments<D / 16> {
    INLINE HeldRows(Tile& tile) {
#pragma unroll
        for (int k = 0; k < D / 16; k++) {
            load_matrices(at[k], tile.at(first_row_of_warp() + lane() % 16, 16 * k + lane() / 16 * 8));
        }
    }
};

INLINE void load_matrices_transposed(u32 (&to)[4], const T* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// c[16 × 8] += a[16 × 16] × b[16 × 8]. Turing takes eight of the inner dimension at a time.
INLINE void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if ARCH >= 80
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." FACTOR_TYPES ".f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
#pragma unroll
    for (int k = 0; k < 2; k++) {
        asm volatile("mma.sync.aligned.m16n8k8.row.col.f32." FACTOR_TYPES ".f32 "
                     "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                     : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                     : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(k == 0 ? b0 : b1));
    }
#endif
}

template <int LATER = 0, int EIGHTS>
INLINE void wait_for(float (&)[EIGHTS][4]) {}

// c[16 × N] = a × bᵀ, where b is the N rows of the tile from `first` on.
template <int EIGHTS>
INLINE void multiply_by_transposed(float (&c)[EIGHTS][4], const HeldRows& a, Tile& tile, u32 first) {
#pragma unroll
    for (int i = 0; i < 4 * EIGHTS; i++) c[i / 4][i % 4] = 0.0f;
#pragma unroll
    for (int k = 0; k < D / 16; k++) {
#pragma unroll
        for (int n = 0; n < EIGHTS; n += 2) {
            u32 b[4];
            load_matrices(b, tile.at(lane() / 16 * 8 + lane() % 8, 16 * k + lane() / 8 % 2 * 8) + (first + 8 * n) * D);
            mma(c[n], a.at[k], b[0], b[1]);
            mma(c[n + 1], a.at[k], b[2], b[3]);
        }
    }
}

// c[16 × D] += a[16 × N] × b, where b is the N rows of the tile from `first` on.
template <int SIXTEENS>
INLINE void multiply(float (&c)[D / 8][4], Fragments<SIXTEENS> a, Tile& tile, u32 first) {
#pragma unroll
    for (int k = 0; k < SIXTEENS; k++) {
#pragma unroll
        for (int n = 0; n < D / 8; n += 2) {
            u32 b[4];
            load_matrices_transposed(b, tile.at(lane() % 16, 8 * n + lane() / 16 * 8) + (first + 16 * k) * D);
            mma(c[n], a.at[k], b[0], b[1]);
            mma(c[n + 1], a.at[k], b[2], b[3]);
        }
    }
}

#endif

// Turing cannot copy in the background, and with its little shared memory a second stage would keep a
// second block from running.
constexpr u32 STAGES = ARCH >= 80 ? 2 : 1;

// A block's shared memory: two tiles for each stage, and room for HELD tiles of `HeldRows`. Where those
// go into registers, they only pass through the last stage.
template <int HELD>
struct Tiles {
    Tile all[2 * STAGES + HELD * USES_WGMMA];

    INLINE Tile& staged(u32 stage, int which) { return all[2 * stage + which]; }
    INLINE Tile& held(int which) { return staged(STAGES - 1 + USES_WGMMA, which); }
};

// A walk through the tiles from the position `first` up to `end`. `start(stage, position)` starts the
// copies of one. With two stages, the next tile is on its way while the block works on this one.
template <typename Start>
struct Pipeline {
    Start start;
    u32 first, end;

    INLINE Pipeline(u32 first, u32 end, Start start) : start(start), first(first), end(end) {
        if (STAGES == 2) start(0, first);
    }

    // Waits for the tile at this position, and returns its stage.
    INLINE u32 take(u32 position) {
        u32 stage = (position - first) / TILE % STAGES;
        finish_copies();  // This stage is whole, and no warp still reads the other.
        if (STAGES == 1) {
            start(0, position);
            finish_copies();
        } else if (position + TILE < end) {
            start(stage ^ 1, position + TILE);
        }
        return stage;
    }
};
