//! BERT's two feed-forward layers as one operation in bf16, `[T, H]` to `[T, H]`. The wide matrices
//! between them are packed as they are computed, so none of them is ever written in f32.
//!
//! ```text
//! z = x Uᵀ + a        h = f(z)        y = h Dᵀ + b        dz = dy D × f'(z)
//! ```

use burn_tensor::Tensor;

use super::linear::{Affine, GRADIENT_ROLES, input_factors, plus};
use super::matmul::{Factor, Multiplier, Role};
use crate::autodiff::{Earlier, record};
use crate::{Activation, Activations, Linear};

pub(super) fn feed_forward(
    multiplier: Multiplier,
    x: Activations,
    [up, down]: [&Linear; 2],
    activation: Activation,
) -> Activations {
    record([x], |[x], is_tracked| {
        let (x, saved_x) = input_factors(multiplier, x, is_tracked);
        let up = Affine { multiplier, layer: up.clone(), x: saved_x };
        let (h, saved_h, derivatives) = up.forward(x, |z| {
            if is_tracked {
                let ([h, saved], derivatives) =
                    z.into_activated(activation, [Role::Left, Role::Right], true);
                (h, Some(saved.into()), derivatives)
            } else {
                let ([h], _) = z.into_activated(activation, [Role::Left], false);
                (h, None, None)
            }
        });
        let down = Affine { multiplier, layer: down.clone(), x: saved_h };
        let y = down.forward(h.into(), |y| y.into_matrix());
        let backward = move |dy: Tensor<2>, [earlier]: &mut Earlier<1>| {
            let derivatives = derivatives.expect("a tracked pass has saved them");
            let dy = down.gradient_factors(dy.into());
            let (dz, sums) =
                down.backward_with(dy, |dh| dh.into_times(&derivatives, GRADIENT_ROLES));
            [up.backward_with((dz.map(Factor::from), sums), |dx| plus(dx, earlier.take()))]
        };
        (y.into(), Box::new(backward))
    })
}
