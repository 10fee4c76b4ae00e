//! What `--model-size auto` makes of a teacher: a new student, some of the teacher's layers, or all of them.

use bert_model::Config;
use serde::{Deserialize, Serialize};
use toolkit::console;

use super::rules::weights;
use super::{MOST_EPOCHS, Plan, Planner};
use crate::distillation::{Familiarity, Reading};
use crate::pretraining::Size;

/// The tokens that pretrained layers need for each of their weights, to adapt to a text or to do without the layers
/// above them.
const TOKENS_PER_KEPT_WEIGHT: f64 = 0.2;
/// One layer alone is no better than a new model.
const FEWEST_LAYERS: usize = 2;

/// A start from the teacher's first layers.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Route {
    pub layers: usize,
    /// Whether they learn the teacher's states, beside masked tokens.
    pub is_taught: bool,
}

impl Planner<'_> {
    /// `teacher` has the data's vocabulary, and `config_of` gives a new student at each size. Prints the reason.
    pub fn with_best_route(
        &self,
        teacher: &Config,
        reading: &Reading,
        config_of: &dyn Fn(Size) -> Config,
    ) -> Plan {
        let (familiarity, all) = (reading.familiarity(), teacher.num_hidden_layers);
        let pieces = reading.pieces_per_word();
        let (most_layers, finding) = match familiarity {
            _ if teacher.max_length() < self.row_length => {
                (0, "but fewer positions than a row has")
            }
            // Whoever wants all of such a model continues it, so a student has at most half of it.
            Familiarity::Known => (all / 2, "so it knows such text, and can teach it"),
            Familiarity::Foreign => (all, "so it has little to teach about this text"),
            Familiarity::Unreadable => (0, "but it does not know their characters"),
        };
        console::note(format_args!(
            "route: the teacher has {pieces:.2} tokens to a word, {finding}"
        ));
        let is_taught = familiarity == Familiarity::Known;
        let teacher_weights = if is_taught { self.teacher_weights } else { 0 };
        let pretrained = Self { most_epochs: MOST_EPOCHS[1], teacher_weights, ..*self };
        let Some((layers, tokens)) = pretrained.affordable_layers(teacher, most_layers) else {
            if most_layers >= FEWEST_LAYERS {
                console::note(
                    "       the run is too short for its layers, so a new model learns from it",
                );
            }
            return self.with_best_size(config_of);
        };
        let plan = Plan { route: Some(Route { layers, is_taught }), ..pretrained.plan(tokens) };
        let start = if layers == all { "all".into() } else { format!("the first {layers}") };
        let lesson = if is_taught { "learn its states" } else { "go on with masked tokens alone" };
        let limit = if layers < most_layers { "; more would need a longer run" } else { "" };
        console::note(format_args!(
            "       {start} of its {all} layers {lesson}, for {}{limit}",
            plan.amounts()
        ));
        self.announce(plan)
    }

    /// The most layers, up to `most`, for which the budget has enough tokens, and those tokens. Timing a large model
    /// is slow, so this goes up by doubling.
    fn affordable_layers(&self, teacher: &Config, most: usize) -> Option<(usize, f64)> {
        let doubled = std::iter::successors(Some(FEWEST_LAYERS), |&layers| {
            (layers < most).then(|| (2 * layers).min(most))
        });
        let affordable = doubled.filter(|&layers| layers <= most).map_while(|layers| {
            let config = Config { num_hidden_layers: layers, ..teacher.clone() };
            let tokens = self.tokens_of(&config)?;
            (tokens >= TOKENS_PER_KEPT_WEIGHT * weights(&config)).then_some((layers, tokens))
        });
        affordable.last()
    }
}
