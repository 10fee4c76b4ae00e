//! `hdf5-loader dump`: rows for a person, or for a script.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use shard_format::{Layout, Row};
use tokenizer::Tokenizer;
use toolkit::{Given, Outcome, Result, console};

use super::Flags;
use crate::Rows;

#[derive(Serialize, JsonSchema)]
pub(super) struct Dumped {
    /// The row's place in the stream.
    position: u64,
    /// The row's arrays, under Cerebras's feature names.
    #[serde(flatten)]
    features: BTreeMap<&'static str, Vec<i32>>,
    /// With relevance or ranking pairs: the label, alone in a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pair_labels: Option<[f32; 1]>,
}

pub(super) fn run(flags: &Flags, given: &Given) -> Result<Outcome> {
    let datasets = flags.datasets()?;
    let tokenizer = datasets.iter().find_map(|dataset| dataset.tokenizer.clone());
    let loader = flags.loader(datasets)?;
    let as_json = given.wants_json();
    let lines = move |Rows { position, layout, rows, .. }: Rows| -> Vec<String> {
        let line = |(row, position)| {
            if as_json {
                json(row, position, &layout)
            } else {
                text(row, position, &layout, tokenizer.as_ref())
            }
        };
        rows.iter().zip(position..).map(line).collect()
    };
    // Printed as they come, since an epoch need not fit in memory.
    let (total, mut printed) = (loader.epoch_rows(), 0);
    for lines in loader.map_rows(lines) {
        for line in lines? {
            printed += 1;
            let open = if as_json && printed == 1 { "[" } else { "" };
            let close = [["", ""], [",", "]"]][usize::from(as_json)][usize::from(printed == total)];
            if !console::print(&format!("{open}{line}{close}"))? || printed == total {
                return Ok(Outcome::printed());
            }
        }
    }
    Ok(Outcome::printed())
}

fn json(row: &Row, position: u64, layout: &Layout) -> String {
    let features = layout.features().map(|feature| {
        let mut values = vec![0; layout.width(feature)];
        row.write(layout, feature, &mut values);
        (feature.name(), values)
    });
    let pair_labels = layout.pair_task().map(|_| [row.pair_label]);
    serde_json::to_string(&Dumped { position, features: features.collect(), pair_labels })
        .expect("JSON")
}

/// A target shows as `{what the model sees→what it must predict}`.
fn text(row: &Row, position: u64, layout: &Layout, tokenizer: Option<&Arc<Tokenizer>>) -> String {
    let spell =
        |id: u32| tokenizer.map_or_else(|| id.to_string(), |tokenizer| tokenizer.token(id).into());
    let mut tokens: Vec<String> = row.ids.iter().copied().map(spell).collect();
    for target in &row.targets {
        tokens[target.position] =
            format!("{{{}→{}}}", tokens[target.position], spell(target.label));
    }
    tokens.extend(layout.pair_task().map(|_| format!("→ {}", row.pair_label)));
    format!("{position}: {}", console::escape(&tokens.join(" ")))
}
