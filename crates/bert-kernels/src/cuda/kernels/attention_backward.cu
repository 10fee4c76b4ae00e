// The backward pass of `attention.cuh`.

#include "attention.cuh"

// The blocks that share a multiprocessor's registers, and how much of a tile each half of the pass takes
// at a time to stay within them. On an H200 these were the fastest that do not spill.
constexpr u32 BACKWARD_BLOCKS = USES_WGMMA ? 3 : 2;
constexpr u32 QUERIES_PART = 64;
constexpr u32 KEYS_PART = 32;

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

// Completes `stats`. output and doutput are [tokens, heads × D].
KERNEL __launch_bounds__(THREADS)
attention_deltas(Plan plan, const float* bias, float dropout_scale, const T* output, const T* doutput,
                 QueryStats* stats) {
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
INLINE void backward_by_queries(const Plan& plan, const Block& block, const Backward& pass,
                                Tiles<2>& tiles) {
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
INLINE void backward_by_keys(const Plan& plan, const Block& block, const Backward& pass, Tiles<2>& tiles,
                             QueryStage* stages) {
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
