// The gradient's norm, AdamW and Muon, each over all its weights at once. Weights, gradients
// and moments are flat buffers, in which a slot is `size` values. `src/optimizer.rs` derives
// step_size, unbias and shrink.
//
// Defined by the host: T, the precision; VEC, a divisor of every slot's offsets and size;
// BLOCK_VALUES, the values of a slot that one block takes.

#include "common.cuh"

// One weight. The blocks from `first_block` up to the next slot's take it.
struct Slot {
    u64 offset;
    u64 second_moment_offset;
    u64 size;
    u32 first_block;
    float step_size;
    float unbias;
    float shrink;
};

// This thread's values in its slot: from `start` to `end`, in steps of `stride`.
struct Share {
    u32 index;
    Slot slot;
    u64 start;
    u64 end;
    u32 stride;

    INLINE Share(const Slot* slots, u32 count) {
        u32 low = 0, high = count;
        while (high - low > 1) {
            u32 middle = (low + high) / 2;
            if (slots[middle].first_block <= blockIdx.x) {
                low = middle;
            } else {
                high = middle;
            }
        }
        index = low;
        slot = slots[low];
        u64 first = (u64)(blockIdx.x - slot.first_block) * BLOCK_VALUES;
        start = first + threadIdx.x * VEC;
        end = first + BLOCK_VALUES < slot.size ? first + BLOCK_VALUES : slot.size;
        stride = blockDim.x * VEC;
    }
};

// The factor that clips the gradients: min(1, max_grad_norm / (grad_norm + 1e-6)), or 1 if
// max_grad_norm is 0.
INLINE float clipping(const float* grad_norm, float max_grad_norm) {
    return max_grad_norm > 0.0f ? fminf(max_grad_norm / (*grad_norm + 1e-6f), 1.0f) : 1.0f;
}

// The root of the sum of `count` partial sums, for every thread of the block.
INLINE float root_of_sum(const float* partial_sums, u32 count, float (&scratch)[WARP]) {
    float sum = 0.0f;
    for (u32 at = threadIdx.x; at < count; at += blockDim.x) sum += partial_sums[at];
    return sqrtf(block_reduce<Sum>(sum, scratch));
}

// `rounded` is the weights' copy in T, which is null in f32.
INLINE void store_weights(float* weights, T* rounded, u64 at, const float (&values)[VEC]) {
    store(weights + at, values);
    if (rounded) store(rounded + at, values);
}

// partial_sums[block] = Σ gradient² over the block's values. partial_sums is [blocks].
KERNEL sum_squares(const Slot* __restrict__ slots, u32 count, const float* __restrict__ gradients,
                   float* __restrict__ partial_sums) {
    __shared__ float scratch[WARP];
    Share own(slots, count);
    float sum = 0.0f;
#pragma unroll 4
    for (u64 at = own.start; at < own.end; at += own.stride) {
        float values[VEC];
        load(values, gradients + own.slot.offset + at);
#pragma unroll
        for (int i = 0; i < VEC; i++) sum += values[i] * values[i];
    }
    sum = block_reduce<Sum>(sum, scratch);
    if (threadIdx.x == 0) partial_sums[blockIdx.x] = sum;
}

// norm = √(Σ partial_sums), from [count] to [1]. It is launched as one block.
KERNEL finish_norm(const float* __restrict__ partial_sums, u32 count, float* __restrict__ norm) {
    __shared__ float scratch[WARP];
    float root = root_of_sum(partial_sums, count, scratch);
    if (threadIdx.x == 0) *norm = root;
}

// A step of AdamW for each value. The first moment is PyTorch's exp_avg, and the second its
// exp_avg_sq.
//
//     g = gradient × clip
//     first = β₁ first + (1 - β₁) g        second = β₂ second + (1 - β₂) g²
//     weight = weight × shrink - first / (√second × unbias + epsilon) × step_size
KERNEL adamw(const Slot* __restrict__ slots, u32 count, float* __restrict__ weights,
             T* __restrict__ rounded, const float* __restrict__ gradients,
             float* __restrict__ first_moments, float* __restrict__ second_moments,
             const float* __restrict__ grad_norm, float max_grad_norm, float beta1,
             float one_minus_beta1, float beta2, float one_minus_beta2, float epsilon) {
    Share own(slots, count);
    float clip = clipping(grad_norm, max_grad_norm);
    for (u64 at = own.start; at < own.end; at += own.stride) {
        u64 place = own.slot.offset + at, second_place = own.slot.second_moment_offset + at;
        float weight[VEC], gradient[VEC], first[VEC], second[VEC];
        load(weight, weights + place);
        load(gradient, gradients + place);
        load(first, first_moments + place);
        load(second, second_moments + second_place);
#pragma unroll
        for (int i = 0; i < VEC; i++) {
            float clipped = gradient[i] * clip;
            first[i] = first[i] * beta1 + clipped * one_minus_beta1;
            second[i] = second[i] * beta2 + clipped * clipped * one_minus_beta2;
            float change = first[i] / (sqrtf(second[i]) * own.slot.unbias + epsilon);
            weight[i] = weight[i] * own.slot.shrink - change * own.slot.step_size;
        }
        store_weights(weights, rounded, place, weight);
        store(first_moments + place, first);
        store(second_moments + second_place, second);
    }
}

// Muon's three kernels take matrices of one shape, and cuBLAS orthogonalizes them in between.

// Moves the momentum, and replaces the gradient by the update. partial_sums is [blocks].
//
//     g = gradient × clip                        momentum = decay × momentum + (1 - decay) g
//     update = decay × momentum + (1 - decay) g  partial_sums[block] = Σ update²
KERNEL muon_momentum(const Slot* __restrict__ slots, u32 count, float* __restrict__ gradients,
                     float* __restrict__ momenta, const float* __restrict__ grad_norm,
                     float max_grad_norm, float decay, float* __restrict__ partial_sums) {
    __shared__ float scratch[WARP];
    Share own(slots, count);
    float gradient_scale = (1.0f - decay) * clipping(grad_norm, max_grad_norm);
    float sum = 0.0f;
    for (u64 at = own.start; at < own.end; at += own.stride) {
        float update[VEC], momentum[VEC];
        load(update, gradients + own.slot.offset + at);
        load(momentum, momenta + own.slot.offset + at);
#pragma unroll
        for (int i = 0; i < VEC; i++) {
            float fresh = update[i] * gradient_scale;
            momentum[i] = momentum[i] * decay + fresh;
            update[i] = momentum[i] * decay + fresh;
            sum += update[i] * update[i];
        }
        store(gradients + own.slot.offset + at, update);
        store(momenta + own.slot.offset + at, momentum);
    }
    sum = block_reduce<Sum>(sum, scratch);
    if (threadIdx.x == 0) partial_sums[blockIdx.x] = sum;
}

// batch[slot] = update / max(‖update‖, min_norm). batch is [count, size], and the norms come from
// the partial sums of `muon_momentum`.
KERNEL muon_normalize(const Slot* __restrict__ slots, u32 count, const float* __restrict__ updates,
                      const float* __restrict__ partial_sums, float min_norm, T* __restrict__ batch) {
    __shared__ float scratch[WARP];
    Share own(slots, count);
    float norm = root_of_sum(partial_sums + own.slot.first_block, gridDim.x / count, scratch);
    float inverse = 1.0f / fmaxf(norm, min_norm);
    for (u64 at = own.start; at < own.end; at += own.stride) {
        float update[VEC];
        load(update, updates + own.slot.offset + at);
#pragma unroll
        for (int i = 0; i < VEC; i++) update[i] *= inverse;
        store(batch + own.index * own.slot.size + at, update);
    }
}

// weight = weight × shrink - batch[slot] × step_size. batch is [count, size], and holds the
// orthogonalized updates.
KERNEL muon_apply(const Slot* __restrict__ slots, u32 count, const T* __restrict__ batch,
                  float* __restrict__ weights, T* __restrict__ rounded) {
    Share own(slots, count);
    for (u64 at = own.start; at < own.end; at += own.stride) {
        float weight[VEC], update[VEC];
        load(weight, weights + own.slot.offset + at);
        load(update, batch + own.index * own.slot.size + at);
#pragma unroll
        for (int i = 0; i < VEC; i++) {
            weight[i] = weight[i] * own.slot.shrink - update[i] * own.slot.step_size;
        }
        store_weights(weights, rounded, own.slot.offset + at, weight);
    }
}
