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
// see, copying the next while it computes. The backward pass is two kernels, one by queries and one by
// keys, so that no sum needs atomics and a run repeats to the bit.

#include "tensor_cores.cuh"

constexpr float LOG2_E = 1.44269504f;

// The backward kernels take this much of a tile at a time, to stay within their registers.
#ifndef QUERIES_PART
#define QUERIES_PART 32
#endif
#ifndef KEYS_PART
#define KEYS_PART 32
#endif
#ifndef FORWARD_BLOCKS
#define FORWARD_BLOCKS 3
#endif
#ifndef QUERIES_BLOCKS
#define QUERIES_BLOCKS 3
#endif
#ifndef KEYS_BLOCKS
#define KEYS_BLOCKS 2
#endif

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
    u32 job;
    // The head's first column, and the widths of a row of the output and of qkv.
    u32 column, width, stride;
    // The positions that it sees.
    u32 reach_start, reach_end;

    INLINE Block(const Plan& plan) : Job(plan.jobs[blockIdx.x / plan.heads]) {
        job = blockIdx.x / plan.heads;
        column = blockIdx.x % plan.heads * D;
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

// What the kernel for keys needs to know of a tile of queries. With dP = dO Vᵀ × dropout's scale,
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

// From the gradient of Q or K with RoPE to the gradient without.
INLINE void rotate_back(float (&c)[D / 8][4], const Block& block, const float* table, const u32* positions) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const float* angles = angles_of(table, positions, block.start + block.position(own_row(half))) + own_column();
#pragma unroll
        for (int n = 0; n < D / 16; n++) {
            float cosines[2], sines[2];
            load(cosines, angles + 8 * n);
            load(sines, angles + 8 * n + D / 2);
#pragma unroll
            for (int i = 0; i < 2; i++) rotate(c[n][2 * half + i], c[n + D / 16][2 * half + i], cosines[i], -sines[i]);
        }
    }
}

// A tile of Q or K on its way into shared memory, where it gets its bias or its RoPE. A thread copies
// a piece from each half of a row, which RoPE turns together, and so needs no barrier before it
// changes them.
struct Unprepared {
    static constexpr u32 ROWS_AT_ONCE = 2 * THREADS / PIECES_IN_ROW;
    static INLINE u32 row(int turn) { return 2 * threadIdx.x / PIECES_IN_ROW + turn * ROWS_AT_ONCE; }
    static INLINE u32 column(int piece) { return moved_column() ^ piece * D / 2; }

    // As `start_copy` for a tile.
    static INLINE void start(Tile& tile, const T* rows, const Block& block, u32 first) {
#pragma unroll
        for (int i = 0; i < 2 * TILE / ROWS_AT_ONCE; i++) {
            u32 position = first + row(i / 2);
            const T* from = rows + (u64)min(position, block.length - 1) * block.stride + column(i % 2);
            start_copy(tile.at(row(i / 2), column(i % 2)), from, position < block.length);
        }
    }

    // Also stores the result in `rows`, unless that is null.
    static INLINE void finish(Tile& tile, const Block& block, u32 first, const float* bias, const float* table,
                              const u32* positions, T* rows, u32 stride) {
#pragma unroll
        for (int turn = 0; turn < TILE / ROWS_AT_ONCE; turn++) {
            u32 position = first + row(turn);
            float pieces[2][8], cosines[8], sines[8];
            if (HAS_ROPE) {
                const float* angles = angles_of(table, positions, block.start + min(position, block.length - 1));
                load(cosines, angles + column(0) % (D / 2));
                load(sines, angles + column(0) % (D / 2) + D / 2);
            }
            if (turn == 0) finish_own_copies();
#pragma unroll
            for (int piece = 0; piece < 2; piece++) {
                load(pieces[piece], tile.at(row(turn), column(piece)));
                if (HAS_BIAS) load_and_add(pieces[piece], bias + block.column + column(piece));
            }
            float direction = column(0) < D / 2 ? 1.0f : -1.0f;
#pragma unroll
            for (int i = 0; i < 8 && HAS_ROPE; i++) rotate(pieces[0][i], pieces[1][i], cosines[i], sines[i] * direction);
#pragma unroll
            for (int piece = 0; piece < 2; piece++) {
                store(tile.at(row(turn), column(piece)), pieces[piece]);
                if (rows && position < block.length) store(rows + (u64)position * stride + column(piece), pieces[piece]);
            }
        }
    }
};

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

// O = dropout(softmax(Q Kᵀ × scale)) V. output is [tokens, heads × D].
//
// For the backward pass it also writes `kept` and `logsumexps`, [blocks, TILE]: log2 of the sum of each
// query's exponentials. Both are null if there will be no such pass.
KERNEL __launch_bounds__(THREADS, FORWARD_BLOCKS)
attention(Plan plan, T* qkv, const float* __restrict__ bias, const float* __restrict__ rope_table,
          const u32* __restrict__ positions, Dropout dropout, u32* __restrict__ kept,
          float* __restrict__ logsumexps, T* __restrict__ output, T* __restrict__ turned_keys) {
    __shared__ Tile keys[2], values[2];
    Block block(plan);
    T* q = qkv + block.qkv_start();
    auto start_stage = [&](u32 stage, u32 first) {
        if (HAS_ROPE && MODE > 0) {
            Unprepared::start(keys[stage], q + block.width, block, first);
        } else {
            start_copy(keys[stage], q + block.width, block.stride, first, block.length);
        }
        start_copy(values[stage], q + 2 * block.width, block.stride, first, block.length);
    };
    // Q passes through a tile that the loop does not need yet.
    Unprepared::start(keys[1], q, block, block.first);
    start_stage(0, block.reach_start);
    u32 dropout_keys[2];
#pragma unroll
    for (int half = 0; half < 2 && HAS_DROPOUT; half++) {
        dropout_keys[half] = dropout.key(block.start + block.position(own_row(half)), block.column / D);
    }
    Unprepared::finish(keys[1], block, block.first, bias, rope_table, positions, logsumexps && MODE < 2 ? q : nullptr, block.stride);
    __syncthreads();
    Fragments<D / 16> queries = load_fragments(keys[1]);

    float sums[D / 8][4] = {};
    float tops[2] = {LOWEST, LOWEST}, totals[2] = {}, kept_totals[2] = {};
    for (u32 other = block.reach_start, stage = 0; other < block.reach_end; other += TILE, stage ^= 1) {
        if (HAS_ROPE && MODE > 0) {
            T* to = MODE == 1 && logsumexps && other == block.first ? turned_keys + block.output_start() : nullptr;
            Unprepared::finish(keys[stage], block, other, bias, rope_table, positions, to, block.width);
        }
        finish_copies();  // This stage is whole, and no warp still reads the other.
        if (other + TILE < block.reach_end) start_stage(stage ^ 1, other + TILE);

        float weights[TILE / 8][4];
        multiply_by_transposed(weights, queries, keys[stage], 0);
        wait_for(weights);
        mask(weights, block, other, plan.window);

        // The online softmax: what has been summed shrinks when a row's maximum grows.
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float top = LOWEST;
#pragma unroll
            for (int i = 0; i < TILE / 4; i++) top = fmaxf(top, weights[i / 2][2 * half + i % 2]);
            top = fmaxf(tops[half], warp_reduce<Max, 4>(top) * (plan.scale * LOG2_E));
            float shrink = power_of_two(tops[half] - top);
            tops[half] = top;
            totals[half] *= shrink;
            kept_totals[half] *= shrink;
#pragma unroll
            for (int i = 0; i < D / 4; i++) sums[i / 2][2 * half + i % 2] *= shrink;
#pragma unroll
            for (int i = 0; i < TILE / 4; i++) {
                float& weight = weights[i / 2][2 * half + i % 2];
                weight = exponential(weight, plan.scale, top);
                totals[half] += weight;
            }
        }
        if (HAS_DROPOUT) {
            u32 bits = ~0u;
#pragma unroll
            for (int i = 0; i < TILE / 2; i++) {
                if (!dropout.keeps(dropout_keys[i % 4 / 2], other + own_column() + i / 4 * 8 + i % 2)) {
                    weights[i / 4][i % 4] = 0.0f;
                    bits -= 1u << i;
                }
                kept_totals[i % 4 / 2] += weights[i / 4][i % 4];
            }
            if (kept) kept[plan.kept_place(blockIdx.x, block.first, other) + threadIdx.x] = bits;
        }
        multiply(sums, rounded(weights), values[stage], 0);
        wait_for(sums);
    }

#pragma unroll
    for (int half = 0; half < 2; half++) {
        float total = warp_reduce<Sum, 4>(totals[half]);
        float kept_total = HAS_DROPOUT ? warp_reduce<Sum, 4>(kept_totals[half]) : total;
        if (logsumexps && own_column() == 0) {
            logsumexps[(u64)blockIdx.x * TILE + own_row(half)] = tops[half] + log2f(total);
        }
        float factor = __fdividef(dropout.scale, total);
#pragma unroll
        for (int n = 0; n < D / 8; n++) {
            float biases[2] = {};
            if (HAS_BIAS) load(biases, bias + 2 * block.width + block.column + 8 * n + own_column());
#pragma unroll
            for (int i = 0; i < 2; i++) sums[n][2 * half + i] = (sums[n][2 * half + i] + kept_total * biases[i]) * factor;
        }
    }
    __syncthreads();
    write_tile(keys[0], sums, 1.0f);
    __syncthreads();
    store_tile(output + block.output_start(), block.width, block.first, block.length, keys[0]);
}

// Writes dQ = dS K × scale into the first third of dqkv, [tokens, 3 × heads × D]. output and
// doutput are [tokens, heads × D]. It also writes `query_stats`, [blocks], for
// `attention_backward_keys`. `partial_sums` is [jobs, 3 × heads × D], each job's part of the bias's
// gradient.
KERNEL __launch_bounds__(THREADS, QUERIES_BLOCKS)
attention_backward_queries(Plan plan, const T* __restrict__ qkv, const float* __restrict__ bias,
                           const float* __restrict__ rope_table, const u32* __restrict__ positions,
                           float dropout_scale, const u32* __restrict__ kept, const T* __restrict__ turned_keys,
                           const T* __restrict__ doutput, QueryStats* __restrict__ query_stats,
                           T* __restrict__ dqkv, float* __restrict__ partial_sums,
                           const T* __restrict__ output, const float* __restrict__ logsumexps) {
    __shared__ Tile keys[2], values[2], outputs;
    Block block(plan);
    const T* q = qkv + block.qkv_start();
    const T* k = MODE == 1 ? turned_keys + block.output_start() : q + block.width;
    u32 keys_stride = MODE == 1 ? block.width : block.stride;
    auto start_stage = [&](u32 stage, u32 first) {
        if (MODE == 2) Unprepared::start(keys[stage], k, block, first); else
        start_copy(keys[stage], k, keys_stride, first, block.length);
        start_copy(values[stage], q + 2 * block.width, block.stride, first, block.length);
    };
    if (MODE == 2) Unprepared::start(keys[1], q, block, block.first); else
    start_copy(keys[1], q, block.stride, block.first, block.length);
    start_copy(values[1], doutput + block.output_start(), block.width, block.first, block.length);
    start_copy(outputs, output + block.output_start(), block.width, block.first, block.length);
    start_stage(0, block.reach_start);
    float logsumexp[2], kept_offset[2], delta[2];
#pragma unroll
    for (int half = 0; half < 2; half++) logsumexp[half] = logsumexps[(u64)blockIdx.x * TILE + own_row(half)];
    if (MODE == 2) Unprepared::finish(keys[1], block, block.first, bias, rope_table, positions, nullptr, 0);
    finish_copies();
    Fragments<D / 16> queries = load_fragments(keys[1]), doutputs = load_fragments(values[1]);
    Fragments<D / 16> own_outputs = load_fragments(outputs);

#pragma unroll
    for (int half = 0; half < 2; half++) {
        float with_output = 0.0f, with_bias = 0.0f;
#pragma unroll
        for (int n = 0; n < D / 8; n++) {
            u32 gradients = doutputs.at[n / 2][n % 2 * 2 + half], pair = own_outputs.at[n / 2][n % 2 * 2 + half];
            with_output += T::low(gradients) * T::low(pair) + T::high(gradients) * T::high(pair);
            if (!HAS_BIAS) continue;
            float biases[2];
            load(biases, bias + 2 * block.width + block.column + 8 * n + own_column());
            with_bias += T::low(gradients) * biases[0] + T::high(gradients) * biases[1];
        }
        delta[half] = warp_reduce<Sum, 4>(with_output);
        kept_offset[half] = (HAS_BIAS ? warp_reduce<Sum, 4>(with_bias) * dropout_scale : 0.0f) - delta[half];
        if (own_column() == 0) {
            QueryStats& stats = query_stats[blockIdx.x];
            stats.logsumexp[own_row(half)] = logsumexp[half];
            stats.kept_offset[own_row(half)] = kept_offset[half];
            stats.delta[own_row(half)] = delta[half];
        }
    }

    float dqueries[D / 8][4] = {};
    for (u32 other = block.reach_start, stage = 0; other < block.reach_end; other += TILE, stage ^= 1) {
        u32 bits = HAS_DROPOUT ? kept[plan.kept_place(blockIdx.x, block.first, other) + threadIdx.x] : ~0u;
        if (MODE == 2) Unprepared::finish(keys[stage], block, other, bias, rope_table, positions, nullptr, 0);
        finish_copies();
        if (other + TILE < block.reach_end) start_stage(stage ^ 1, other + TILE);
#pragma unroll 1
        for (u32 part = 0; part < TILE && other + part < block.reach_end; part += QUERIES_PART) {
            float weights[QUERIES_PART / 8][4], dscores[QUERIES_PART / 8][4];
            multiply_by_transposed(weights, queries, keys[stage], part);
            multiply_by_transposed(dscores, doutputs, values[stage], part);
            wait_for<1>(weights);
            mask(weights, block, other + part, plan.window);
#pragma unroll
            for (int i = 0; i < QUERIES_PART / 2; i++) {
                weights[i / 4][i % 4] = exponential(weights[i / 4][i % 4], plan.scale, logsumexp[i % 4 / 2]);
            }
            wait_for(dscores);
#pragma unroll
            for (int i = 0; i < QUERIES_PART / 2; i++) {
                bool is_kept = !HAS_DROPOUT || (bits >> part / 2 & 1u << i);
                float& dscore = dscores[i / 4][i % 4];
                dscore = is_kept ? fmaf(dscore, dropout_scale, kept_offset[i % 4 / 2]) : -delta[i % 4 / 2];
                dscore *= weights[i / 4][i % 4];
            }
            multiply(dqueries, rounded(dscores), keys[stage], part);
            wait_for(dqueries);
        }
    }

    if (HAS_ROPE) rotate_back(dqueries, block, rope_table, positions);
    write_tile(outputs, dqueries, plan.scale);
    __syncthreads();
    store_tile(dqkv + block.qkv_start(), block.stride, block.first, block.length, outputs);
    if (!HAS_BIAS) return;
    store_column_sums(partial_sums + (u64)block.job * block.stride + block.column, outputs, block.rows(), keys[0]);
}

// Writes dK = dSᵀ Q × scale and dV = dropout(P)ᵀ dO into the last two thirds of dqkv and of
// `partial_sums`. Its accumulators are transposed: a row is a key, and a column a query.
KERNEL __launch_bounds__(THREADS, KEYS_BLOCKS)
attention_backward_keys(Plan plan, const T* __restrict__ qkv, const float*,
                        const float* __restrict__ rope_table, const u32* __restrict__ positions,
                        float dropout_scale, const u32* __restrict__ kept, const T* __restrict__ turned_keys,
                        const T* __restrict__ doutput, const QueryStats* __restrict__ query_stats,
                        T* __restrict__ dqkv, float* __restrict__ partial_sums) {
    __shared__ Tile queries[2], doutputs[2];
    __shared__ QueryStats stats[2];
    __shared__ uint4 kept_words[2][THREADS / 4];
    Block block(plan);
    const T* q = qkv + block.qkv_start();
    auto start_stage = [&](u32 stage, u32 first) {
        if (MODE == 2) Unprepared::start(queries[stage], q, block, first); else
        start_copy(queries[stage], q, block.stride, first, block.length);
        start_copy(doutputs[stage], doutput + block.output_start(), block.width, first, block.length);
        u32 their_block = blockIdx.x + (first / TILE - block.first / TILE) * plan.heads;
        if (threadIdx.x < sizeof(QueryStats) / 16) {
            start_copy((uint4*)&stats[stage] + threadIdx.x, (const uint4*)&query_stats[their_block] + threadIdx.x);
        } else if (HAS_DROPOUT && threadIdx.x >= THREADS - WARP) {
            start_copy(&kept_words[stage][lane()], kept + plan.kept_place(their_block, first, block.first) + 4 * lane());
        }
    };
    const T* k = MODE == 1 ? turned_keys + block.output_start() : q + block.width;
    u32 keys_stride = MODE == 1 ? block.width : block.stride;
    if (MODE == 2) Unprepared::start(queries[1], k, block, block.first); else
    start_copy(queries[1], k, keys_stride, block.first, block.length);
    start_copy(doutputs[1], q + 2 * block.width, block.stride, block.first, block.length);
    start_stage(0, block.reach_start);
    if (MODE == 2) Unprepared::finish(queries[1], block, block.first, nullptr, rope_table, positions, nullptr, 0);
    finish_copies();
    Fragments<D / 16> keys = load_fragments(queries[1]), values = load_fragments(doutputs[1]);

    float dkeys[D / 8][4] = {}, dvalues[D / 8][4] = {};
    for (u32 other = block.reach_start, stage = 0; other < block.reach_end; other += TILE, stage ^= 1) {
        if (MODE == 2) Unprepared::finish(queries[stage], block, other, nullptr, rope_table, positions, nullptr, 0);
        finish_copies();
        if (other + TILE < block.reach_end) start_stage(stage ^ 1, other + TILE);
#pragma unroll 1
        for (u32 part = 0; part < TILE && other + part < block.reach_end; part += KEYS_PART) {
            float weights[KEYS_PART / 8][4], dscores[KEYS_PART / 8][4];
            multiply_by_transposed(weights, keys, queries[stage], part);
            multiply_by_transposed(dscores, values, doutputs[stage], part);
            wait_for<1>(weights);
            mask(weights, block, other + part, plan.window);
#pragma unroll
            for (int n = 0; n < KEYS_PART / 8; n++) {
                float logsumexp[2];
                load(logsumexp, stats[stage].logsumexp + part + 8 * n + own_column());
#pragma unroll
                for (int e = 0; e < 4; e++) weights[n][e] = exponential(weights[n][e], plan.scale, logsumexp[e % 2]);
            }
            wait_for(dscores);
#pragma unroll
            for (int n = 0; n < KEYS_PART / 8; n++) {
                u32 query = part + 8 * n + own_column();
                float kept_offset[2], delta[2] = {};
                load(kept_offset, stats[stage].kept_offset + query);
                if (HAS_DROPOUT) load(delta, stats[stage].delta + query);
#pragma unroll
                for (int e = 0; e < 4; e++) {
                    // The forward pass had this score in the thread `thread`, as its element `element`.
                    u32 thread = (part / 16 + n / 2) * WARP + (own_column() + e % 2) * 4 + lane() / 8;
                    u32 element = first_row_of_warp() / 2 + lane() / 4 % 2;
                    u32 bits = HAS_DROPOUT ? ((const u32*)kept_words[stage])[thread] >> element : ~0u;
                    bool is_kept = bits & 1u << (e / 2 * 4 + n % 2 * 2);
                    float difference = is_kept ? fmaf(dscores[n][e], dropout_scale, kept_offset[e % 2]) : -delta[e % 2];
                    dscores[n][e] = weights[n][e] * difference;
                    if (!is_kept) weights[n][e] = 0.0f;
                }
            }
            multiply(dvalues, rounded(weights), doutputs[stage], part);
            multiply(dkeys, rounded(dscores), queries[stage], part);
            wait_for(dvalues);
            wait_for(dkeys);
        }
    }

    if (HAS_ROPE) rotate_back(dkeys, block, rope_table, positions);
    __syncthreads();
    write_tile(queries[0], dkeys, plan.scale);
    write_tile(doutputs[0], dvalues, dropout_scale);
    __syncthreads();
    T* dk = dqkv + block.qkv_start() + block.width;
    store_tile(dk, block.stride, block.first, block.length, queries[0]);
    store_tile(dk + block.width, block.stride, block.first, block.length, doutputs[0]);
    if (!HAS_BIAS) return;
    float* sums = partial_sums + (u64)block.job * block.stride + block.column;
    if (threadIdx.x < D) sums[block.width + threadIdx.x] = 0.0f;
    store_column_sums(sums + 2 * block.width, doutputs[0], block.rows(), doutputs[1]);
}
