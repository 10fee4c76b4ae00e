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
        index = owner_of_block(count, [&](u32 at) { return slots[at].first_block; });
        slot = slots[index];
        u64 first = (u64)(blockIdx.x - slot.first_block) * BLOCK_VALUES;
        start = first + threadIdx.x * VEC;
        end = first + BLOCK_VALUES < slot.size ? first + BLOCK_VALUES : slot.size;
        stride = blockDim.x * VEC;
    }
};

// What the gradient's norm decides about a step.
struct Verdict {
    // Without the loss scale.
    float norm;
    // It takes the loss scale out of the gradients, and clips them.
    float factor;
    u32 is_skipped;
};

// `LossScale` in `src/loss_scale.rs` explains these, and how they change.
struct LossScale {
    float scale;
    float steps_to_growth;
};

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
KERNEL sum_squares(const Slot* slots, u32 count, const float* gradients, float* partial_sums) {
    __shared__ float scratch[WARP];
    await_earlier_kernels();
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

// It is launched as one block, on [count] partial sums. `loss_scale` may be null. With one, a step whose
// gradients have overflowed is skipped, and the scale moves for the next step.
//
//     norm = √(Σ partial_sums) / scale
//     factor = min(1, max_grad_norm / (norm + 1e-6)) / scale, or 1 / scale if max_grad_norm is 0
KERNEL finish_norm(const float* partial_sums, u32 count, float max_grad_norm, LossScale* loss_scale,
                   float usual_scale, float growth_interval, Verdict* verdict) {
    __shared__ float scratch[WARP];
    await_earlier_kernels();
    float root = root_of_sum(partial_sums, count, scratch);
    if (threadIdx.x > 0) return;
    float scale = loss_scale ? loss_scale->scale : 1.0f;
    float norm = root / scale;
    float clip = max_grad_norm > 0.0f ? fminf(max_grad_norm / (norm + 1e-6f), 1.0f) : 1.0f;
    bool is_finite = root < 0x1p127f;
    *verdict = {norm, clip / scale, loss_scale && !is_finite};
    if (!loss_scale) return;
    if (!is_finite) {
        *loss_scale = {0.5f * scale, growth_interval};
    } else if (loss_scale->steps_to_growth > 1.0f) {
        loss_scale->steps_to_growth -= 1.0f;
    } else {
        bool climbs = 2.0f * fmaxf(scale, root) < usual_scale;
        *loss_scale = {fminf(2.0f * scale, 0x1p40f), climbs ? 1.0f : growth_interval};
    }
}

// A step of AdamW for each value. The first moment is PyTorch's exp_avg, and the second its
// exp_avg_sq.
//
//     g = gradient × factor
//     first = β₁ first + (1 - β₁) g        second = β₂ second + (1 - β₂) g²
//     weight = weight × shrink - first / (√second × unbias + epsilon) × step_size
KERNEL adamw(const Slot* slots, u32 count, float* weights, T* rounded, const float* gradients,
             float* first_moments, float* second_moments, const Verdict* verdict, float beta1,
             float one_minus_beta1, float beta2, float one_minus_beta2, float epsilon) {
    await_earlier_kernels();
    if (verdict->is_skipped) return;
    Share own(slots, count);
    float factor = verdict->factor;
    for (u64 at = own.start; at < own.end; at += own.stride) {
        u64 place = own.slot.offset + at, second_place = own.slot.second_moment_offset + at;
        float weight[VEC], gradient[VEC], first[VEC], second[VEC];
        load(weight, weights + place);
        load(gradient, gradients + place);
        load(first, first_moments + place);
        load(second, second_moments + second_place);
#pragma unroll
        for (int i = 0; i < VEC; i++) {
            float clipped = gradient[i] * factor;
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
//     g = gradient × factor                      momentum = decay × momentum + (1 - decay) g
//     update = decay × momentum + (1 - decay) g  partial_sums[block] = Σ update²
KERNEL muon_momentum(const Slot* slots, u32 count, float* gradients, float* momenta, const Verdict* verdict,
                     float decay, float* partial_sums) {
    __shared__ float scratch[WARP];
    await_earlier_kernels();
    if (verdict->is_skipped) return;
    Share own(slots, count);
    float gradient_scale = (1.0f - decay) * verdict->factor;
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
// the partial sums of `muon_momentum`. In a skipped step it gets zeros.
KERNEL muon_normalize(const Slot* slots, u32 count, const float* updates, const float* partial_sums,
                      const Verdict* verdict, float min_norm, T* batch) {
    __shared__ float scratch[WARP];
    await_earlier_kernels();
    Share own(slots, count);
    bool is_skipped = verdict->is_skipped;
    float norm = root_of_sum(partial_sums + own.slot.first_block, is_skipped ? 0 : gridDim.x / count, scratch);
    float inverse = 1.0f / fmaxf(norm, min_norm);
    for (u64 at = own.start; at < own.end; at += own.stride) {
        float update[VEC];
        load(update, updates + own.slot.offset + at);
#pragma unroll
        for (int i = 0; i < VEC; i++) update[i] = is_skipped ? 0.0f : update[i] * inverse;
        store(batch + own.index * own.slot.size + at, update);
    }
}

// weight = weight × shrink - batch[slot] × step_size. batch is [count, size], and holds the
// orthogonalized updates.
KERNEL muon_apply(const Slot* slots, u32 count, const T* batch, const Verdict* verdict, float* weights,
                  T* rounded) {
    await_earlier_kernels();
    if (verdict->is_skipped) return;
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
