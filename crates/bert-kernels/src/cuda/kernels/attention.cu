// Attention in bf16 on tensor cores, by the method of FlashAttention-2 (Dao, 2023): the scores
// exist a tile at a time in registers, and the backward pass computes them again.
//
//     P = softmax(Q Kᵀ × scale)        O = dropout(P) V
//     dP = dropout(dO Vᵀ)              dS = P × (dP - delta), where delta = Σ dO × O
//     dV = dropout(P)ᵀ dO              dQ = dS K × scale        dK = dSᵀ Q × scale
//
// qkv is [tokens, 3 × heads × D] without its bias, which is added as Q and V are read. K's bias is
// left out: it adds the same to all scores of a query, so it changes nothing and has no gradient.
//
// A block takes 64 positions of one sequence and the head blockIdx.y, and goes through the tiles
// that those can see, copying the next while it computes. The backward pass is two kernels, one by
// queries and one by keys, so that no sum needs atomics and a run repeats to the bit.

#include "tiles.cuh"

constexpr float LOG2_E = 1.44269504f;

// The backward kernels take half a tile at a time, to stay within their registers.
constexpr u32 HALF = TILE / 2;

// In this one case the compilers for sm_80 and sm_120 would spill to fit more blocks. 0 leaves them
// the choice.
constexpr int MIN_BLOCKS = D == 32 && !HAS_BIAS ? 3 : 0;

struct Job {
    // The sequence's first token, and its length.
    u32 start;
    u32 length;
    // The block's first position in it.
    u32 first;

    // The positions that the block's own can see. Seeing is mutual, so this serves keys too.
    INLINE u32 reach_start(u32 window) const { return first - min(first, window); }
    INLINE u32 reach_end(u32 window) const { return min(length, first + TILE + window); }
};

// What the kernel for keys needs to know of a query.
struct alignas(16) Query {
    float logsumexp;
    float delta;
    u32 dropout_key;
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
INLINE void mask(float (&products)[EIGHTS][4], Job job, u32 other, u32 window) {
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

// O = dropout(softmax(Q Kᵀ × scale)) V. qkv is [tokens, 3 × heads × D], and output is
// [tokens, heads × D]. `logsumexps` is [heads, tokens]: each query's logsumexp in base 2, which is
// log2 of the sum of its exponentials.
KERNEL __launch_bounds__(THREADS, MIN_BLOCKS)
attention(const bf16* __restrict__ qkv, const float* __restrict__ bias, const Job* __restrict__ jobs,
          Dropout dropout, bf16* __restrict__ output, float* __restrict__ logsumexps, u32 tokens,
          u32 window, float scale) {
    __shared__ Tile keys[2], values[2];
    Job job = jobs[blockIdx.x];
    u32 head = blockIdx.y, width = gridDim.y * D, stride = 3 * width;
    const bf16* q = qkv + (u64)job.start * stride + head * D;
    const bf16* k = q + width;
    const bf16* v = k + width;
    u32 start = job.reach_start(window), end = job.reach_end(window);

    // Q passes through a tile that the loop does not need yet.
    start_copy(keys[1], q, stride, job.first, job.length);
    start_copy(keys[0], k, stride, start, job.length);
    start_copy(values[0], v, stride, start, job.length);
    uint4 q_bias = load_bias(bias + head * D), v_bias = load_bias(bias + 2 * width + head * D);
    u32 dropout_keys[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        dropout_keys[half] = dropout.key(job.start + min(job.first + own_row(half), job.length - 1), head);
    }
    finish_copies();
    add_bias(keys[1], q_bias);
    __syncthreads();
    Fragments queries;
    load_fragments(queries, keys[1]);

    float sums[D / 8][4] = {};
    float tops[2] = {LOWEST, LOWEST}, totals[2] = {};
    for (u32 other = start, stage = 0; other < end; other += TILE, stage ^= 1) {
        finish_copies();
        add_bias(values[stage], v_bias);
        __syncthreads();  // This stage is whole, and no warp still reads the other.
        if (other + TILE < end) {
            start_copy(keys[stage ^ 1], k, stride, other + TILE, job.length);
            start_copy(values[stage ^ 1], v, stride, other + TILE, job.length);
        }

        float weights[TILE / 8][4] = {};
        multiply_by_transposed(weights, queries, keys[stage], 0);
        mask(weights, job, other, window);

        // The online softmax: what has been summed shrinks when a row's maximum grows.
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float top = LOWEST;
#pragma unroll
            for (int i = 0; i < TILE / 4; i++) top = fmaxf(top, weights[i / 2][2 * half + i % 2]);
            top = fmaxf(tops[half], warp_reduce<Max, 4>(top) * (scale * LOG2_E));
            float shrink = power_of_two(tops[half] - top);
            tops[half] = top;
            totals[half] *= shrink;
#pragma unroll
            for (int i = 0; i < D / 4; i++) sums[i / 2][2 * half + i % 2] *= shrink;
#pragma unroll
            for (int i = 0; i < TILE / 4; i++) {
                float& weight = weights[i / 2][2 * half + i % 2];
                weight = exponential(weight, scale, top);
                totals[half] += weight;
            }
        }
        if (dropout.is_on()) {
#pragma unroll
            for (int i = 0; i < TILE / 2; i++) {
                u32 position = other + i / 4 * 8 + own_column() + i % 2;
                if (!dropout.keeps(dropout_keys[i % 4 / 2], position)) weights[i / 4][i % 4] = 0.0f;
            }
        }
        multiply(sums, weights, values[stage], 0);
    }

#pragma unroll
    for (int half = 0; half < 2; half++) {
        totals[half] = warp_reduce<Sum, 4>(totals[half]);
        u32 position = job.first + own_row(half);
        if (own_column() == 0 && position < job.length) {
            logsumexps[(u64)head * tokens + job.start + position] = tops[half] + log2f(totals[half]);
        }
    }
    __syncthreads();
    write_tile(keys[0], sums, dropout.scale / totals[0], dropout.scale / totals[1]);
    __syncthreads();
    store_tile(output + (u64)job.start * width + head * D, width, job.first, job.length, keys[0]);
}

// Writes dQ = dS K × scale into the first third of dqkv, [tokens, 3 × heads × D]. output and
// doutput are [tokens, heads × D]. It also writes `query_stats`, [heads, tokens], for
// `attention_backward_keys`. `partial_sums` is [blocks, 3 × heads × D], each block's part of the
// bias's gradient.
KERNEL __launch_bounds__(THREADS)
attention_backward_queries(const bf16* __restrict__ qkv, const float* __restrict__ bias,
                           const Job* __restrict__ jobs, Dropout dropout,
                           const bf16* __restrict__ output, const float* __restrict__ logsumexps,
                           const bf16* __restrict__ doutput, bf16* __restrict__ dqkv,
                           Query* __restrict__ query_stats, float* __restrict__ partial_sums,
                           u32 tokens, u32 window, float scale) {
    __shared__ Tile keys[2], values[2];
    Job job = jobs[blockIdx.x];
    u32 head = blockIdx.y, width = gridDim.y * D, stride = 3 * width;
    u64 qkv_start = (u64)job.start * stride + head * D, output_start = (u64)job.start * width + head * D;
    const bf16* k = qkv + qkv_start + width;
    const bf16* v = k + width;
    u32 start = job.reach_start(window), end = job.reach_end(window);

    start_copy(keys[1], qkv + qkv_start, stride, job.first, job.length);
    start_copy(values[1], doutput + output_start, width, job.first, job.length);
    start_copy(keys[0], k, stride, start, job.length);
    start_copy(values[0], v, stride, start, job.length);
    uint4 q_bias = load_bias(bias + head * D), v_bias = load_bias(bias + 2 * width + head * D);
    Fragments outputs;
    Query stats[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        u32 position = min(job.first + own_row(half), job.length - 1);
        stats[half].logsumexp = logsumexps[(u64)head * tokens + job.start + position];
        stats[half].dropout_key = dropout.key(job.start + position, head);
        const bf16* row = output + output_start + (u64)position * width + own_column();
#pragma unroll
        for (int n = 0; n < D / 8; n++) outputs[n / 2][n % 2 * 2 + half] = *(const u32*)(row + 8 * n);
    }
    finish_copies();
    add_bias(keys[1], q_bias);
    __syncthreads();
    Fragments queries, doutputs;
    load_fragments(queries, keys[1]);
    load_fragments(doutputs, values[1]);

#pragma unroll
    for (int half = 0; half < 2; half++) {
        float delta = 0.0f;
#pragma unroll
        for (int n = 0; n < D / 8; n++) {
            u32 a = outputs[n / 2][n % 2 * 2 + half], b = doutputs[n / 2][n % 2 * 2 + half];
            delta += low_half(a) * low_half(b) + high_half(a) * high_half(b);
        }
        stats[half].delta = warp_reduce<Sum, 4>(delta);
        u32 position = job.first + own_row(half);
        if (own_column() == 0 && position < job.length) {
            query_stats[(u64)head * tokens + job.start + position] = stats[half];
        }
    }

    float dqueries[D / 8][4] = {};
    for (u32 other = start, stage = 0; other < end; other += TILE, stage ^= 1) {
        finish_copies();
        add_bias(values[stage], v_bias);
        __syncthreads();
        if (other + TILE < end) {
            start_copy(keys[stage ^ 1], k, stride, other + TILE, job.length);
            start_copy(values[stage ^ 1], v, stride, other + TILE, job.length);
        }
#pragma unroll 1
        for (u32 part = 0; part < TILE && other + part < end; part += HALF) {
            float scores[HALF / 8][4] = {}, dscores[HALF / 8][4] = {};
            multiply_by_transposed(scores, queries, keys[stage], part);
            multiply_by_transposed(dscores, doutputs, values[stage], part);
            mask(scores, job, other + part, window);
            if (dropout.is_on()) {
#pragma unroll
                for (int i = 0; i < HALF / 2; i++) {
                    u32 position = other + part + i / 4 * 8 + own_column() + i % 2;
                    dscores[i / 4][i % 4] *= dropout.factor(stats[i % 4 / 2].dropout_key, position);
                }
            }
#pragma unroll
            for (int i = 0; i < HALF / 2; i++) {
                const Query& query = stats[i % 4 / 2];
                float weight = exponential(scores[i / 4][i % 4], scale, query.logsumexp);
                dscores[i / 4][i % 4] = weight * (dscores[i / 4][i % 4] - query.delta);
            }
            multiply(dqueries, dscores, keys[stage], part);
        }
    }

    __syncthreads();
    write_tile(keys[0], dqueries, scale, scale);
    __syncthreads();
    store_tile(dqkv + qkv_start, stride, job.first, job.length, keys[0]);
    float* sums = partial_sums + (u64)blockIdx.x * stride + head * D;
    store_column_sums(sums, keys[0], min(TILE, job.length - job.first));
}

// Writes dK = dSᵀ Q × scale and dV = dropout(P)ᵀ dO into the last two thirds of dqkv,
// [tokens, 3 × heads × D], and of `partial_sums`, [blocks, 3 × heads × D]. doutput is
// [tokens, heads × D]. Its accumulators are transposed: a row is a key, and a column a query.
KERNEL __launch_bounds__(THREADS, MIN_BLOCKS)
attention_backward_keys(const bf16* __restrict__ qkv, const float* __restrict__ bias,
                        const Job* __restrict__ jobs, Dropout dropout,
                        const Query* __restrict__ query_stats, const bf16* __restrict__ doutput,
                        bf16* __restrict__ dqkv, float* __restrict__ partial_sums, u32 tokens,
                        u32 window, float scale) {
    __shared__ Tile queries[2], doutputs[2];
    __shared__ Query stats[2][TILE];
    Job job = jobs[blockIdx.x];
    u32 head = blockIdx.y, width = gridDim.y * D, stride = 3 * width;
    u64 qkv_start = (u64)job.start * stride + head * D;
    const bf16* q = qkv + qkv_start;
    const bf16* dout = doutput + (u64)job.start * width + head * D;
    const Query* all_stats = query_stats + (u64)head * tokens + job.start;
    u32 start = job.reach_start(window), end = job.reach_end(window);

    auto start_stage = [&](u32 stage, u32 first) {
        start_copy(queries[stage], q, stride, first, job.length);
        start_copy(doutputs[stage], dout, width, first, job.length);
        u32 position = first + threadIdx.x;
        if (threadIdx.x < TILE) {
            start_copy(&stats[stage][threadIdx.x], all_stats + min(position, job.length - 1), position < job.length);
        }
    };
    start_copy(queries[1], q + width, stride, job.first, job.length);
    start_copy(doutputs[1], q + 2 * width, stride, job.first, job.length);
    start_stage(0, start);
    uint4 q_bias = load_bias(bias + head * D), v_bias = load_bias(bias + 2 * width + head * D);
    finish_copies();
    add_bias(doutputs[1], v_bias);
    __syncthreads();
    Fragments keys, values;
    load_fragments(keys, queries[1]);
    load_fragments(values, doutputs[1]);

    float dkeys[D / 8][4] = {}, dvalues[D / 8][4] = {};
    for (u32 other = start, stage = 0; other < end; other += TILE, stage ^= 1) {
        finish_copies();
        add_bias(queries[stage], q_bias);
        __syncthreads();
        if (other + TILE < end) start_stage(stage ^ 1, other + TILE);
#pragma unroll 1
        for (u32 part = 0; part < TILE && other + part < end; part += HALF) {
            float weights[HALF / 8][4] = {}, dscores[HALF / 8][4] = {};
            multiply_by_transposed(weights, keys, queries[stage], part);
            multiply_by_transposed(dscores, values, doutputs[stage], part);
            mask(weights, job, other + part, window);
#pragma unroll
            for (int i = 0; i < HALF / 2; i++) {
                Query query = stats[stage][part + i / 4 * 8 + own_column() + i % 2];
                u32 position = job.first + own_row(i % 4 / 2);
                bool is_kept = !dropout.is_on() || dropout.keeps(query.dropout_key, position);
                float weight = exponential(weights[i / 4][i % 4], scale, query.logsumexp);
                float dweight = is_kept ? dscores[i / 4][i % 4] * dropout.scale : 0.0f;
                dscores[i / 4][i % 4] = weight * (dweight - query.delta);
                weights[i / 4][i % 4] = is_kept ? weight : 0.0f;
            }
            multiply(dvalues, weights, doutputs[stage], part);
            multiply(dkeys, dscores, queries[stage], part);
        }
    }

    __syncthreads();
    write_tile(queries[0], dkeys, scale, scale);
    write_tile(doutputs[0], dvalues, dropout.scale, dropout.scale);
    __syncthreads();
    store_tile(dqkv + qkv_start + width, stride, job.first, job.length, queries[0]);
    store_tile(dqkv + qkv_start + 2 * width, stride, job.first, job.length, doutputs[0]);
    float* sums = partial_sums + (u64)blockIdx.x * stride + head * D;
    if (HAS_BIAS && threadIdx.x < D) sums[width + threadIdx.x] = 0.0f;
    store_column_sums(sums + 2 * width, doutputs[0], min(TILE, job.length - job.first));
}
