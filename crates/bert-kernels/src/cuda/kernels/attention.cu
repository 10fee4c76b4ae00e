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
// see. Backwards there is one block for those queries and one for
// those keys, so that no sum needs atomics and a run repeats to the bit.

#include "tensor_cores.cuh"

constexpr float LOG2_E = 1.44269504f;

// How many blocks share a multiprocessor's registers, and how much of a tile each half of the backward pass
// takes at a time to stay within them. These were the fastest that do not spill, on an H200.
constexpr u32 FORWARD_BLOCKS = USES_WGMMA ? 4 : ARCH >= 100 && HAS_DROPOUT ? 2 : 3;
constexpr u32 BACKWARD_BLOCKS = USES_WGMMA ? 3 : 2;
constexpr u32 QUERIES_PART = 64;
constexpr u32 KEYS_PART = 32;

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

// Puts the block's queries into a tile with their bias and RoPE, and also back in `q` if `is_stored`.
// A thread takes a piece from each half of a row, which RoPE turns together.
INLINE void prepare_queries(Tile& tile, T* q, bool is_stored, const Block& block, const float* bias,
                            const float* table, const u32* positions) {
    constexpr u32 THREADS_IN_ROW = PIECES_IN_ROW / 2, TURNS = TILE * THREADS_IN_ROW / THREADS;
    u32 column = threadIdx.x % THREADS_IN_ROW * 8;
    auto row_of = [](int turn) { return (turn * THREADS + threadIdx.x) / THREADS_IN_ROW; };
    auto place_of = [&](int turn) { return q + (u64)(block.first + row_of(turn)) * block.stride + column; };
    float a[TURNS][8] = {}, b[TURNS][8] = {};
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        if (row_of(turn) >= block.rows()) continue;
        load(a[turn], place_of(turn));
        load(b[turn], place_of(turn) + D / 2);
    }
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        if (HAS_BIAS) {
            load_and_add(a[turn], bias + block.column + column);
            load_and_add(b[turn], bias + block.column + column + D / 2);
        }
        if (HAS_ROPE) {
            const float* angles = angles_of(table, positions, block.start + block.position(row_of(turn))) + column;
            float cosines[8], sines[8];
            load(cosines, angles);
            load(sines, angles + D / 2);
#pragma unroll
            for (int i = 0; i < 8; i++) rotate(a[turn][i], b[turn][i], cosines[i], sines[i]);
        }
        store(tile.at(row_of(turn), column), a[turn]);
        store(tile.at(row_of(turn), column + D / 2), b[turn]);
        if (is_stored && row_of(turn) < block.rows()) {
            store(place_of(turn), a[turn]);
            store(place_of(turn) + D / 2, b[turn]);
        }
    }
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

// O = dropout(softmax(Q Kᵀ × scale)) V. output is [tokens, heads × D].
//
// For the backward pass it also writes `kept`, and the logsumexp of `stats`, [blocks].
// Both are null if there will be no such pass.
KERNEL __launch_bounds__(THREADS, FORWARD_BLOCKS)
attention(Plan plan, T* qkv, const float* bias, const float* rope_table,
          const u32* positions, Dropout dropout, u32* kept,
          QueryStats* stats, T* output) {
    __shared__ Tiles<1> tiles;
    await_earlier_kernels();
    Block block(plan, blockIdx.x);
    T* q = qkv + block.qkv_start();
    auto pipeline = keys_and_values(tiles, q, block);
    u32 dropout_keys[2];
#pragma unroll
    for (int half = 0; half < 2 && HAS_DROPOUT; half++) {
        dropout_keys[half] = dropout.key(block.start + block.position(own_row(half)), block.column / D);
    }
    prepare_queries(tiles.held(0), q, stats, block, bias, rope_table, positions);
    __syncthreads();
    HeldRows queries(tiles.held(0));

    float sums[D / 8][4] = {};
    float tops[2] = {LOWEST, LOWEST}, totals[2] = {}, kept_totals[2] = {};
    for (u32 other = block.reach_start; other < block.reach_end; other += TILE) {
        u32 stage = pipeline.take(other);
        float weights[TILE / 8][4];
        multiply_by_transposed(weights, queries, tiles.staged(stage, 0), 0);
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
        multiply(sums, rounded(weights), tiles.staged(stage, 1), 0);
        wait_for(sums);
    }

#pragma unroll
    for (int half = 0; half < 2; half++) {
        float total = warp_reduce<Sum, 4>(totals[half]);
        float kept_total = HAS_DROPOUT ? warp_reduce<Sum, 4>(kept_totals[half]) : total;
        if (stats && own_column() == 0) stats[blockIdx.x].logsumexp[own_row(half)] = tops[half] + log2f(total);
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
    write_tile(tiles.all[0], sums, 1.0f);
    __syncthreads();
    store_tile(output + block.output_start(), block.width, block.first, block.length, tiles.all[0]);
}

// Completes `stats`. output and doutput are [tokens, heads × D].
KERNEL __launch_bounds__(THREADS)
attention_deltas(Plan plan, const float* bias, float dropout_scale, const T* output,
                 const T* doutput, QueryStats* stats) {
    await_earlier_kernels();
    Block block(plan, blockIdx.x);
    float biases[8] = {};
    if (HAS_BIAS) load(biases, bias + 2 * block.width + block.column + moved_column());
    float outputs[TILE / ROWS_AT_ONCE][8], gradients[TILE / ROWS_AT_ONCE][8];
#pragma unroll
    for (int turn = 0; turn < TILE / ROWS_AT_ONCE; turn++) {
        u64 at = block.output_start() + (u64)block.position(moved_row(turn)) * block.width + moved_column();
        load(outputs[turn], output + at);
        load(gradients[turn], doutput + at);
    }
#pragma unroll
    for (int turn = 0; turn < TILE / ROWS_AT_ONCE; turn++) {
        float with_output = 0.0f, with_bias = 0.0f;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            with_output += gradients[turn][i] * outputs[turn][i];
            with_bias += gradients[turn][i] * biases[i];
        }
        float delta = warp_reduce<Sum, PIECES_IN_ROW>(with_output);
        float offset = HAS_BIAS ? warp_reduce<Sum, PIECES_IN_ROW>(with_bias) * dropout_scale : 0.0f;
        if (moved_column() > 0) continue;
        stats[blockIdx.x].delta[moved_row(turn)] = delta;
        stats[blockIdx.x].kept_offset[moved_row(turn)] = offset - delta;
    }
}

// What the backward pass reads and writes. dqkv is like qkv, and `partial_sums` is [jobs, 3 × heads × D]:
// each job's part of the bias's gradient.
struct Backward {
    const T* qkv;
    const T* doutput;
    T* dqkv;
    const float* rope_table;
    const u32* positions;
    const u32* kept;
    const QueryStats* stats;
    float* partial_sums;
    float dropout_scale;

    // The block's part of the gradient of Q's bias. Those of K and V follow it at the block's width.
    INLINE float* bias_sums(const Block& block) const {
        return partial_sums + (u64)block.job * block.stride + block.column;
    }
};

// dQ = dS K × scale, for the block's queries.
INLINE void backward_by_queries(const Plan& plan, const Block& block, const Backward& pass, Tiles<2>& tiles) {
    const T *q = pass.qkv + block.qkv_start(), *doutput = pass.doutput + block.output_start();
    start_copy(tiles.held(0), q, block.stride, block.first, block.length);
    start_copy(tiles.held(1), doutput, block.width, block.first, block.length);
    auto pipeline = keys_and_values(tiles, q, block);
    float logsumexp[2], kept_offset[2], delta[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        logsumexp[half] = pass.stats[block.number].logsumexp[own_row(half)];
        kept_offset[half] = pass.stats[block.number].kept_offset[own_row(half)];
        delta[half] = pass.stats[block.number].delta[own_row(half)];
    }
    finish_copies();
    HeldRows queries(tiles.held(0)), doutputs(tiles.held(1));

    float dqueries[D / 8][4] = {};
    for (u32 other = block.reach_start; other < block.reach_end; other += TILE) {
        u32 bits = HAS_DROPOUT ? pass.kept[plan.kept_place(block.number, block.first, other) + threadIdx.x] : ~0u;
        u32 stage = pipeline.take(other);
        Tile &keys = tiles.staged(stage, 0), &values = tiles.staged(stage, 1);
#pragma unroll 1
        for (u32 part = 0; part < TILE && other + part < block.reach_end; part += QUERIES_PART) {
            float weights[QUERIES_PART / 8][4], dscores[QUERIES_PART / 8][4];
            multiply_by_transposed(weights, queries, keys, part);
            multiply_by_transposed(dscores, doutputs, values, part);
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
                dscore = is_kept ? fmaf(dscore, pass.dropout_scale, kept_offset[i % 4 / 2]) : -delta[i % 4 / 2];
                dscore *= weights[i / 4][i % 4];
            }
            multiply(dqueries, rounded(dscores), keys, part);
            wait_for(dqueries);
        }
    }

    if (HAS_ROPE) rotate_back(dqueries, block, pass.rope_table, pass.positions);
    __syncthreads();
    write_tile(tiles.all[0], dqueries, plan.scale);
    __syncthreads();
    store_tile(pass.dqkv + block.qkv_start(), block.stride, block.first, block.length, tiles.all[0]);
    if (HAS_BIAS) store_column_sums(pass.bias_sums(block), tiles.all[0], block.rows(), tiles.all[1]);
}

// What comes with a stage's tiles of Q and dO.
struct QueryStage {
    QueryStats stats;
    u32 kept_words[THREADS];
};

// dK = dSᵀ Q × scale and dV = dropout(P)ᵀ dO, for the block's keys. The accumulators are transposed: a
// row is a key, and a column a query.
INLINE void backward_by_keys(const Plan& plan, const Block& block, const Backward& pass, Tiles<2>& tiles, QueryStage* stages) {
    const T *q = pass.qkv + block.qkv_start(), *doutput = pass.doutput + block.output_start();
    auto start_stage = [&](u32 stage, u32 first) {
        start_copy(tiles.staged(stage, 0), q, block.stride, first, block.length);
        start_copy(tiles.staged(stage, 1), doutput, block.width, first, block.length);
        u32 their_block = block.number + (first / TILE - block.first / TILE) * plan.heads;
        if (threadIdx.x < sizeof(QueryStats) / 16) {
            start_copy((uint4*)&stages[stage].stats + threadIdx.x, (const uint4*)&pass.stats[their_block] + threadIdx.x);
        } else if (HAS_DROPOUT && threadIdx.x >= THREADS - WARP) {
            const u32* words = pass.kept + plan.kept_place(their_block, first, block.first);
            start_copy(stages[stage].kept_words + 4 * lane(), words + 4 * lane());
        }
    };
    start_copy(tiles.held(0), q + block.width, block.stride, block.first, block.length);
    start_copy(tiles.held(1), q + 2 * block.width, block.stride, block.first, block.length);
    Pipeline pipeline(block.reach_start, block.reach_end, start_stage);
    finish_copies();
    HeldRows keys(tiles.held(0)), values(tiles.held(1));

    float dkeys[D / 8][4] = {}, dvalues[D / 8][4] = {};
    for (u32 other = block.reach_start; other < block.reach_end; other += TILE) {
        u32 stage = pipeline.take(other);
        Tile &queries = tiles.staged(stage, 0), &doutputs = tiles.staged(stage, 1);
        const QueryStats& stats = stages[stage].stats;
#pragma unroll 1
        for (u32 part = 0; part < TILE && other + part < block.reach_end; part += KEYS_PART) {
            float weights[KEYS_PART / 8][4], dscores[KEYS_PART / 8][4];
            multiply_by_transposed(weights, keys, queries, part);
            multiply_by_transposed(dscores, values, doutputs, part);
            wait_for<1>(weights);
            mask(weights, block, other + part, plan.window);
#pragma unroll
            for (int n = 0; n < KEYS_PART / 8; n++) {
                float logsumexp[2];
                load(logsumexp, stats.logsumexp + part + 8 * n + own_column());
#pragma unroll
                for (int e = 0; e < 4; e++) weights[n][e] = exponential(weights[n][e], plan.scale, logsumexp[e % 2]);
            }
            wait_for(dscores);
#pragma unroll
            for (int n = 0; n < KEYS_PART / 8; n++) {
                u32 query = part + 8 * n + own_column();
                float kept_offset[2], delta[2] = {};
                load(kept_offset, stats.kept_offset + query);
                if (HAS_DROPOUT) load(delta, stats.delta + query);
#pragma unroll
                for (int e = 0; e < 4; e++) {
                    // The forward pass had this score in the thread `thread`, as its element `element`.
                    u32 thread = (part / 16 + n / 2) * WARP + (own_column() + e % 2) * 4 + lane() / 8;
                    u32 element = first_row_of_warp() / 2 + lane() / 4 % 2;
                    u32 bits = HAS_DROPOUT ? stages[stage].kept_words[thread] >> element : ~0u;
                    bool is_kept = bits & 1u << (e / 2 * 4 + n % 2 * 2);
                    float difference = is_kept ? fmaf(dscores[n][e], pass.dropout_scale, kept_offset[e % 2]) : -delta[e % 2];
                    dscores[n][e] = weights[n][e] * difference;
                    if (!is_kept) weights[n][e] = 0.0f;
                }
            }
            multiply(dvalues, rounded(weights), doutputs, part);
            multiply(dkeys, rounded(dscores), queries, part);
            wait_for(dvalues);
            wait_for(dkeys);
        }
    }

    if (HAS_ROPE) rotate_back(dkeys, block, pass.rope_table, pass.positions);
    __syncthreads();
    write_tile(tiles.all[0], dkeys, plan.scale);
    write_tile(tiles.all[1], dvalues, pass.dropout_scale);
    __syncthreads();
    T* dq = pass.dqkv + block.qkv_start();
    store_tile(dq + block.width, block.stride, block.first, block.length, tiles.all[0]);
    store_tile(dq + 2 * block.width, block.stride, block.first, block.length, tiles.all[1]);
    if (!HAS_BIAS) return;
    if (threadIdx.x < D) pass.bias_sums(block)[block.width + threadIdx.x] = 0.0f;
    __syncthreads();
    store_column_sums(pass.bias_sums(block) + 2 * block.width, tiles.all[1], block.rows(), tiles.all[0]);
}

// It has twice the blocks. The two halves take turns, and so share their inputs in the cache. The
// dynamic shared memory is two `QueryStage`s, since on Hopper the tiles take all the static.
KERNEL __launch_bounds__(THREADS, BACKWARD_BLOCKS)
attention_backward(Plan plan, Backward pass) {
    __shared__ Tiles<2> tiles;
    extern __shared__ QueryStage stages[];
    await_earlier_kernels();
    Block block(plan, blockIdx.x / 2);
    if (blockIdx.x % 2 == 0) {
        backward_by_keys(plan, block, pass, tiles, stages);
    } else {
        backward_by_queries(plan, block, pass, tiles);
    }
}
