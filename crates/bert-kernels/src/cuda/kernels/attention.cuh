// Attention in half precision on tensor cores, by the method of FlashAttention-2 (Dao, 2023): the
// scores exist a tile at a time in registers, and the backward pass computes them again.
//
//     P = softmax(Q Kᵀ × scale)        O = dropout(P) V
//     dP = dropout(dO Vᵀ)              dS = P × (dP - delta), where delta = Σ dO × O
//     dV = dropout(P)ᵀ dO              dQ = dS K × scale        dK = dSᵀ Q × scale
//
// Defined by the host: T and D, as for `tiles.cuh`; HAS_BIAS, HAS_ROPE and HAS_DROPOUT.
//
// qkv is [tokens, 3 × heads × D], and comes without its bias:
// - Q's bias, or its RoPE, is applied by the forward pass, which stores the result in Q's place.
// - K's bias adds the same to all scores of a query, so it changes nothing and has no gradient. K
//   comes with its RoPE, since every block would otherwise apply it again.
// - V's bias is added to the sums in f32, which spares V a second rounding.
//
// A block takes one head and 64 positions of one sequence, and goes through the tiles that those can
// see. Backwards there is one block for those queries and one for those keys, so that no sum needs
// atomics and a run repeats to the bit.

#pragma once

#include "tensor_cores.cuh"

constexpr float LOG2_E = 1.44269504f;

struct Job {
    // The sequence's first token, and its length.
    u32 start;
    u32 length;
    // The block's first position in it.
    u32 first;
};

// What is the same for all blocks. A sequence's jobs follow each other.
struct Plan {
    const Job* jobs;
    u32 heads;
    u32 window;
    // The most tiles that a block sees.
    u32 reach;
    float scale;

    // The first tile that the positions from `first` on can see. Seeing is mutual, so this serves
    // keys too.
    INLINE u32 reach_start(u32 first) const { return (first - min(first, window)) / TILE * TILE; }

    // Dropout's decisions are kept for the backward pass, since hashing costs more than the rest of
    // the softmax. This is the place of those of the queries of `block`, which start at
    // `first_query`, about a tile of keys: a word for each thread, and a bit for each of its scores.
    INLINE u64 kept_place(u32 block, u32 first_query, u32 first_key) const {
        return ((u64)block * reach + (first_key - reach_start(first_query)) / TILE) * THREADS;
    }
};

// This block's share. Blocks that run together take adjacent heads, and so read whole rows.
struct Block : Job {
    u32 number, job;
    // The head's first column, and the widths of a row of the output and of qkv.
    u32 column, width, stride;
    // The positions that it sees.
    u32 reach_start, reach_end;

    INLINE Block(const Plan& plan, u32 number) : Job(plan.jobs[number / plan.heads]), number(number) {
        job = number / plan.heads;
        column = number % plan.heads * D;
        width = plan.heads * D;
        stride = 3 * width;
        reach_start = plan.reach_start(first);
        reach_end = min(length, first + TILE + plan.window);
    }

    // Where the head's part of the sequence starts, in qkv and in the output.
    INLINE u64 qkv_start() const { return (u64)start * stride + column; }
    INLINE u64 output_start() const { return (u64)start * width + column; }

    // The position of one of its rows, or the sequence's last for a row beyond that.
    INLINE u32 position(u32 row) const { return min(first + row, length - 1); }
    INLINE u32 rows() const { return min(TILE, length - first); }
};

// What the backward pass needs to know of a tile of queries: log2 of the sum of each one's
// exponentials, and two more numbers. With dP = dO Vᵀ × dropout's scale,
// where V has no bias, dS = P × (dP + kept_offset) for a weight that was kept, and -P × delta otherwise.
struct alignas(16) QueryStats {
    float logsumexp[TILE];
    float kept_offset[TILE];
    float delta[TILE];
};

// RoPE's table is [positions, D]: a position's cosines, and then its sines.
INLINE const float* angles_of(const float* table, const u32* positions, u32 token) {
    return table + (u64)positions[token] * D;
}

INLINE void rotate(float& a, float& b, float cosine, float sine) {
    float first = a;
    a = first * cosine - b * sine;
    b = b * cosine + first * sine;
}

INLINE float power_of_two(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

// exp(product × scale), over 2 to the power of `offset`.
INLINE float exponential(float product, float scale, float offset) {
    return power_of_two(fmaf(product, scale * LOG2_E, -offset));
}

// Hides the pairs that do not see each other. The accumulator's columns are the positions from
// `other` on.
template <int EIGHTS>
INLINE void mask(float (&products)[EIGHTS][4], const Job& job, u32 other, u32 window) {
    u32 last = other + 8 * EIGHTS - 1;
    bool sees_all = last < job.length && last <= job.first + window && job.first + TILE - 1 <= other + window;
    if (sees_all) return;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        u32 row = job.first + own_row(half);
        u32 end = min(job.length, row + window + 1), start = min(row - min(row, window), end);
        // A column before the start wraps round, so one comparison tests both ends.
        u32 from_start = other + own_column() - start;
#pragma unroll
        for (int i = 0; i < 2 * EIGHTS; i++) {
            if (from_start + i / 2 * 8 + i % 2 >= end - start) products[i / 2][2 * half + i % 2] = LOWEST;
        }
    }
}

// The walk through K and V. `q` is the head's part of the sequence in qkv.
template <int HELD>
INLINE auto keys_and_values(Tiles<HELD>& tiles, const T* q, const Block& block) {
    return Pipeline(block.reach_start, block.reach_end, [&tiles, q, &block](u32 stage, u32 first) {
        start_copy(tiles.staged(stage, 0), q + block.width, block.stride, first, block.length);
        start_copy(tiles.staged(stage, 1), q + 2 * block.width, block.stride, first, block.length);
    });
}
