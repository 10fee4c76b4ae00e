//! What makes a new BERT finetune well on whole sentences, with Transformers' own pooler and rates.

use super::Values;
use crate::config::Config;
use crate::parameters::Slot;

/// The first position's one value, over the norm of a new token's embedding. It must outlast a
/// run's updates and weight decay.
const FIRST_POSITION_SIZE: f32 = 400.0;
const OUTPUT_GAIN: f32 = 2.0;

/// A head that looks at its neighbours would show `[CLS]` only the first word. So the first
/// position gets one huge value, which leaves next to nothing of its other dimensions after the
/// norm, and the norm's gain drops that one. With so faint a query it attends to all tokens alike.
pub(crate) fn quieten_first_position(
    values: &mut Values,
    config: &Config,
    positions: Slot,
    norm_gain: Slot,
) {
    let hidden = config.hidden_size;
    let token_norm = config.initializer_range as f32 * (hidden as f32).sqrt();
    let first = &mut values.of(positions)[..hidden];
    first.fill(0.0);
    first[hidden - 1] = FIRST_POSITION_SIZE * token_norm;
    values.of(norm_gain)[hidden - 1] = 0.0;
}

/// A new pooler or classifier learns faster from larger states.
pub(crate) fn amplify_output(values: &mut Values, norm_gain: Slot) {
    values.of(norm_gain).fill(OUTPUT_GAIN);
}
