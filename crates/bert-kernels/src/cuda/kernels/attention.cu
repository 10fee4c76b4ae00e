// The forward pass of `attention.cuh`.

#include "attention.cuh"

// The blocks that share a multiprocessor's registers: the most that do not spill.
constexpr u32 FORWARD_BLOCKS = USES_WGMMA ? 4 : ARCH >= 100 && HAS_DROPOUT ? 2 : 3;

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

// O = dropout(softmax(Q Kᵀ × scale)) V. output is [tokens, heads × D].
//
// For the backward pass it also writes `kept`, and the logsumexp of `stats`, [blocks].
// Both are null if there will be no such pass.
KERNEL __launch_bounds__(THREADS, FORWARD_BLOCKS)
attention(Plan plan, T* qkv, const float* bias, const float* rope_table, const u32* positions,
          Dropout dropout, u32* kept, QueryStats* stats, T* output) {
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
