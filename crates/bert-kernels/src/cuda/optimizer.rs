//! An optimizer step: `kernels/optimizer.cu`. The gradient's norm takes two launches and AdamW one,
//! whatever the number of weights. Muon takes the matrices of each shape as a batch.

use std::collections::BTreeMap;

use burn_tensor::{DType, Tensor};

use super::launch::{Argument, Grid, Kernel, Matmul, arguments, c_type};
use super::storage::Buffers;
use super::{Cuda, Matrix};
use crate::optimizer::{Factors, Muon};
use crate::{Flat, LossScale, Update};

const BLOCK_VALUES: usize = 1 << 14;
const THREADS: usize = 256;

/// Some weights, as an array of the kernels' `Slot` on the card.
struct Table {
    slots: Matrix,
    count: usize,
    blocks: usize,
}

struct Step<'a> {
    cuda: &'a Cuda,
    update: &'a Update<'a>,
    /// The values that a thread takes at once.
    vector: usize,
}

fn all_of(flat: &Flat) -> &Matrix {
    &Buffers::of(flat).values
}

pub(super) fn update(cuda: &Cuda, update: &Update) -> Tensor<2> {
    let all = Vec::from_iter(update.factors());
    if all.is_empty() {
        return cuda.card.tensor(cuda.card.upload(vec![0.0], [1, 1]));
    }
    let layout = update.weights.layout();
    let second_layout = update.second_moments.layout();
    let is_aligned =
        |slot| [layout, second_layout].iter().all(|own| own.range(slot).start.is_multiple_of(4));
    let step =
        Step { cuda, update, vector: if (0..layout.slots()).all(is_aligned) { 4 } else { 1 } };

    let verdict = step.verdict(&all);
    let mut by_shape = BTreeMap::<_, Vec<_>>::new();
    let mut for_adamw = Vec::new();
    for own @ (slot, factors) in all {
        match factors {
            Factors::AdamW(_) => for_adamw.push(own),
            Factors::OnOtherRank => {}
            Factors::Muon(_) => by_shape.entry(layout.shape(slot)).or_default().push(own),
        }
    }
    step.adamw(&for_adamw, &verdict);
    for (shape, matrices) in by_shape {
        // A batch has no gaps, so here a vector must not reach past a matrix's end.
        let vector =
            if (shape[0] * shape[1]).is_multiple_of(step.vector) { step.vector } else { 1 };
        Step { vector, ..step }.muon(shape, &matrices, &verdict);
    }
    cuda.card.stream.flush();
    cuda.card.tensor(verdict.view(0, [1, 1]))
}

impl Step<'_> {
    fn table(&self, slots: &[(usize, Factors)]) -> Table {
        let mut words = Vec::new();
        let mut blocks = 0;
        for &(slot, factors) in slots {
            let range = self.update.weights.layout().range(slot);
            let second_start = self.update.second_moments.layout().range(slot).start;
            // A slot's last vector may end in the gap after it, where zeros stay zeros.
            let size = range.len().next_multiple_of(self.vector);
            for long in [range.start, second_start, size] {
                words.extend([long as u32, (long >> 32) as u32]);
            }
            let numbers = match factors {
                Factors::AdamW(own) => [own.step_size, own.unbias, own.shrink],
                Factors::OnOtherRank => [0.0; 3],
                Factors::Muon(own) => [own.step_size, 0.0, own.shrink],
            };
            words.push(blocks as u32);
            words.extend(numbers.map(f32::to_bits));
            blocks += size.div_ceil(BLOCK_VALUES);
        }
        Table { slots: self.cuda.card.upload_words(words), count: slots.len(), blocks }
    }

    fn kernel(&self, name: &'static str) -> Kernel {
        let dtype = c_type(self.cuda.precision);
        let vector = self.vector;
        Kernel {
            file: "optimizer.cu",
            name,
            defines: format!("T={dtype} VEC={vector} BLOCK_VALUES={BLOCK_VALUES}"),
        }
    }

    /// Launches a kernel whose first two parameters are the table.
    fn launch(&self, name: &'static str, table: &Table, rest: Vec<Argument>) {
        let mut arguments = arguments![&table.slots, table.count];
        arguments.extend(rest);
        self.cuda.launch(self.kernel(name), Grid::new([table.blocks, 1], THREADS), arguments);
    }

    fn gradients(&self) -> &Matrix {
        all_of(self.update.gradients.flat())
    }

    /// The kernels' `Verdict`, which starts with `√(Σ gradient²)` over these slots. It stays on the card,
    /// so the host never waits to learn how far a step is clipped, or whether it is skipped.
    fn verdict(&self, slots: &[(usize, Factors)]) -> Matrix {
        let table = self.table(slots);
        let partial_sums = self.cuda.card.empty([table.blocks, 1], DType::F32);
        self.launch("sum_squares", &table, arguments![self.gradients(), &partial_sums]);
        let verdict = self.cuda.card.empty([1, 3], DType::F32);
        let arguments = arguments![
            &partial_sums,
            table.blocks,
            self.update.max_grad_norm as f32,
            self.update.gradients.loss_scale.as_ref().map(all_of),
            LossScale::USUAL,
            LossScale::GROWTH_INTERVAL as f32,
            &verdict,
        ];
        self.cuda.launch(self.kernel("finish_norm"), Grid::new([1, 1], THREADS), arguments);
        verdict
    }

    fn adamw(&self, slots: &[(usize, Factors)], verdict: &Matrix) {
        let Some(&(_, Factors::AdamW(shared))) = slots.first() else { return };
        let weights = Buffers::of(self.update.weights);
        let arguments = arguments![
            &weights.values,
            weights.rounded.as_ref(),
            self.gradients(),
            all_of(self.update.first_moments),
            all_of(self.update.second_moments),
            verdict,
            shared.betas[0],
            shared.one_minus_betas[0],
            shared.betas[1],
            shared.one_minus_betas[1],
            shared.epsilon,
        ];
        self.launch("adamw", &self.table(slots), arguments);
    }

    /// A step of [`Muon`] for matrices of one shape. The Newton–Schulz iteration runs in the
    /// backend's precision; PyTorch's runs in bf16. It starts from a norm of 1 and stays near that, so fp16
    /// cannot overflow in it.
    fn muon(&self, [rows, columns]: [usize; 2], slots: &[(usize, Factors)], verdict: &Matrix) {
        let Self { cuda, update, .. } = self;
        let table = self.table(slots);
        let partial_sums = cuda.card.empty([table.blocks, 1], DType::F32);
        let momenta = all_of(update.first_moments);
        let arguments =
            arguments![self.gradients(), momenta, verdict, Muon::MOMENTUM, &partial_sums];
        self.launch("muon_momentum", &table, arguments);

        let mut x = cuda.card.empty([table.count * rows, columns], cuda.precision);
        self.launch(
            "muon_normalize",
            &table,
            arguments![self.gradients(), &partial_sums, verdict, Muon::MIN_NORM, &x],
        );
        for _ in 0..Muon::STEPS {
            x = newton_schulz(cuda, &x, table.count);
        }
        let weights = Buffers::of(update.weights);
        self.launch(
            "muon_apply",
            &table,
            arguments![&x, verdict, &weights.values, weights.rounded.as_ref()],
        );
    }
}

/// `A x + (B gram + C gram²) x` for a batch of matrices, with the smaller of their Gram matrices.
fn newton_schulz(cuda: &Cuda, x: &Matrix, batch: usize) -> Matrix {
    let is_tall = x.rows / batch > x.columns;
    let gram = if is_tall { Matmul::new(x.t(), x) } else { Matmul::new(x, x.t()) };
    let gram = cuda.matmul(gram.batched(batch), x.dtype);
    let polynomial = cuda.copy(&gram);
    cuda.matmul_into(
        Matmul::new(&gram, &gram).scaled(Muon::C).batched(batch),
        &polynomial,
        Muon::B,
    );
    let next = cuda.copy(x);
    let matmul = if is_tall { Matmul::new(x, &polynomial) } else { Matmul::new(&polynomial, x) };
    cuda.matmul_into(matmul.batched(batch), &next, Muon::A);
    next
}
