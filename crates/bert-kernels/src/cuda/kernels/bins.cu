// Attention in bins (see `bins.rs`), around cuBLAS's batched matmuls. It serves f32, and head
// sizes that `attention.cuh` does not.
//
// The split form of Q, K or V is [bins × heads × length, head_size], and that of the scores is
// [bins × heads × length, length]. Scores and softmax are float.
//
// Defined by the host: T, the type; VEC, a divisor of the head size.

#include "common.cuh"

// A place in a bin: its token, and the places from `first` to `end` of that token's sequence. An
// empty slot has `end` 0.
struct Slot {
    u32 token;
    u32 first;
    u32 end;
};

// A row of the split form.
struct Row {
    Slot slot;
    u32 place;
    u32 head;

    INLINE Row(const Slot* slots, u32 row, u32 length, u32 heads) {
        place = row % length;
        head = row / length % heads;
        slot = slots[row / length / heads * length + place];
    }

    INLINE bool is_empty() const { return slot.end == 0; }

    // The columns of the scores that it sees.
    INLINE u32 reach_start(u32 window) const { return max(slot.first, place - min(place, window)); }
    INLINE u32 reach_end(u32 window) const { return min(slot.end, place + window + 1); }
};

// A thread for each VEC values of the split form, and blockIdx.y for Q, K or V. Gives the place of
// those values in [tokens, parts × heads × head_size].
struct Piece {
    u64 split_at;
    u64 merged_at;
    u32 column;
    bool is_outside;
    bool is_empty;

    INLINE Piece(const Slot* slots, u32 rows, u32 length, u32 heads, u32 head_size) {
        u64 at = ((u64)blockIdx.x * blockDim.x + threadIdx.x) * VEC;
        is_outside = at >= (u64)rows * head_size;
        Row row(slots, is_outside ? 0 : (u32)(at / head_size), length, heads);
        is_empty = row.is_empty();
        column = (blockIdx.y * heads + row.head) * head_size + (u32)(at % head_size);
        split_at = (u64)blockIdx.y * rows * head_size + at;
        merged_at = (u64)row.slot.token * gridDim.y * heads * head_size + column;
    }
};

// split[part, bin, head, place] = (merged + bias)[token, part, head], for the token in that place
// of the bin. merged is [tokens, parts × heads × head_size], and split is [parts, rows, head_size],
// where rows is bins × heads × length. `bias` may be null. Empty slots get zeros.
KERNEL split_heads(const T* merged, const float* bias, const Slot* slots, T* split, u32 rows, u32 length,
                   u32 heads, u32 head_size) {
    await_earlier_kernels();
    Piece piece(slots, rows, length, heads, head_size);
    if (piece.is_outside) return;
    float values[VEC] = {};
    if (!piece.is_empty) {
        load(values, merged + piece.merged_at);
        if (bias) load_and_add(values, bias + piece.column);
    }
    store(split + piece.split_at, values);
}

// merged[token, part, head] = split[part, bin, head, place], for the token in that place of the
// bin. split is [parts, rows, head_size], and merged is [tokens, parts × heads × head_size].
KERNEL merge_heads(const T* split, const Slot* slots, T* merged, u32 rows, u32 length, u32 heads,
                   u32 head_size) {
    await_earlier_kernels();
    Piece piece(slots, rows, length, heads, head_size);
    if (piece.is_outside || piece.is_empty) return;
    float values[VEC];
    load(values, split + piece.split_at);
    store(merged + piece.merged_at, values);
}

// The scores become P = softmax(scores) over the keys of a query's sequence and window, and 0 for
// all other keys; kept = dropout(P). Both are [bins × heads × length, length]. A warp takes a row.
KERNEL softmax(float* scores, const Slot* slots, Dropout dropout, T* kept, u32 length, u32 heads,
               u32 window) {
    await_earlier_kernels();
    u32 index = blockIdx.x * blockDim.y + threadIdx.y;
    Row row(slots, index, length, heads);
    float* own = scores + (u64)index * length;
    u32 start = row.reach_start(window), end = row.reach_end(window);
    u32 key = row.is_empty() ? 0 : dropout.key(row.slot.token, row.head);

    // Each lane keeps to the same columns in all three passes, since the last overwrites them.
    float most = LOWEST, sum = 0.0f;
    for (u32 column = threadIdx.x; column < end; column += WARP) {
        if (column >= start) most = fmaxf(most, own[column]);
    }
    float top = warp_reduce<Max>(most);
    for (u32 column = threadIdx.x; column < end; column += WARP) {
        if (column >= start) sum += expf(own[column] - top);
    }
    float total = warp_reduce<Sum>(sum);
    for (u32 column = threadIdx.x; column < length; column += WARP) {
        float weight = column >= start && column < end ? expf(own[column] - top) / total : 0.0f;
        own[column] = weight;
        put(kept + (u64)index * length + column, weight * dropout.factor(key, column - row.slot.first));
    }
}

// dscores = P × (dP - Σ over keys of P × dP), where P is `weights` and dP = dropout(dkept). It also
// writes kept = dropout(P) again. All four are [bins × heads × length, length]. A warp takes a row.
KERNEL softmax_backward(const float* weights, const float* dkept, const Slot* slots, Dropout dropout,
                        T* dscores, T* kept, u32 length, u32 heads) {
    await_earlier_kernels();
    u32 index = blockIdx.x * blockDim.y + threadIdx.y;
    Row row(slots, index, length, heads);
    u64 start = (u64)index * length;
    u32 key = row.is_empty() ? 0 : dropout.key(row.slot.token, row.head);

    float sum = 0.0f;
    for (u32 column = row.slot.first + threadIdx.x; column < row.slot.end; column += WARP) {
        float factor = dropout.factor(key, column - row.slot.first);
        sum += weights[start + column] * dkept[start + column] * factor;
    }
    float mean = warp_reduce<Sum>(sum);
    for (u32 column = threadIdx.x; column < length; column += WARP) {
        float factor = dropout.factor(key, column - row.slot.first);
        float weight = weights[start + column];
        put(dscores + start + column, weight * (dkept[start + column] * factor - mean));
        put(kept + start + column, weight * factor);
    }
}
