//! A shard of one short row, in each layout, with any values.

use hdf5_loader::{Dataset, Loader, Masking, Settings};
use serde_json::json;
use testkit::{SPECIALS, Sandbox};

use crate::seed;

const S: usize = 5;
const TOKENS: usize = 7;

/// The datasets and their shapes, and a valid row.
struct Layout(&'static [(&'static str, &'static [usize])], &'static [i8]);

#[rustfmt::skip]
const LAYOUTS: [Layout; 4] = [
    Layout(
        &[("data", &[1, 2, S]), ("labels", &[1, 1, S])],
        &[2, 4, 6, 3, 0,  1, 1, 1, 1, 0,  -100, 5, -100, -100, -100],
    ),
    Layout(
        &[("data", &[1, 4, S]), ("labels", &[1, 3, 2])],
        &[2, 4, 3, 2, 3,  1, 1, 1, 1, 1,  2, 1, 0, 1, 0,  0, 1, 2, 0, 1,  5, -100,  1, 0,  1, 0],
    ),
    Layout(
        &[("data", &[1, 3, S]), ("labels", &[1, 1])],
        &[2, 5, 3, 6, 3,  1, 1, 1, 1, 1,  0, 0, 0, 1, 1,  1],
    ),
    Layout(
        &[
            ("input_ids", &[1, S]), ("input_mask", &[1, S]), ("segment_ids", &[1, S]),
            ("masked_lm_positions", &[1, 2]), ("masked_lm_ids", &[1, 2]),
            ("next_sentence_labels", &[1]),
        ],
        &[2, 4, 3, 6, 3,  1, 1, 1, 1, 1,  0, 0, 0, 1, 1,  1, 0,  5, 0,  1],
    ),
];

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let bytes = |Layout(_, row): &Layout| Vec::from_iter(row.iter().map(|&value| value as u8));
    LAYOUTS.iter().enumerate().map(|(choice, layout)| seed(choice, &bytes(layout))).collect()
}

pub(crate) fn run(choice: usize, bytes: &[u8]) -> bool {
    let (sandbox, kind) = (Sandbox::default(), choice % LAYOUTS.len());
    let mut values = bytes.iter().map(|&byte| match byte as i8 {
        i8::MIN => i32::MIN,
        i8::MAX => i32::MAX,
        small => small.into(),
    });
    let file = hdf5_metno::File::create(sandbox.path("a.h5")).unwrap();
    for &(name, shape) in LAYOUTS[kind].0 {
        let row = Vec::from_iter((0..shape.iter().product()).map(|_| values.next().unwrap_or(0)));
        let written = match (kind, name) {
            (2, "labels") => file.new_dataset::<f32>().shape(shape).create(name),
            _ => file.new_dataset::<i32>().shape(shape).create(name),
        };
        written.and_then(|dataset| dataset.write_raw(&row)).unwrap();
    }
    file.close().unwrap();
    let dataset = json!({
        "training_objective": if kind == 2 { "relevance" } else { "mlm" },
        "mlm_with_gather": kind == 1,
        "inverted_mask": choice & 4 > 0,
    });
    let params = json!({ "dataset": dataset, "settings": { "whole_word": choice & 8 > 0 } });
    sandbox.write("data_params.json", params.to_string());
    sandbox.write("vocab.txt", format!("{SPECIALS}a\n##b\n"));

    [Masking::Stored, Masking::Dynamic(0.5)].into_iter().all(|masking| {
        let mut settings = Settings::new(1);
        settings.masking = masking;
        let loader = Loader::new(vec![Dataset::open(sandbox.path("")).unwrap()], settings).unwrap();
        let Ok(batch) = loader.batches().next().unwrap() else { return false };
        let is_token = |&id: &i32| (0..TOKENS as i32).contains(&id);
        let mut positions = batch.masked_lm_positions.iter().chain(&batch.position_ids).flatten();
        assert!(batch.input_ids.iter().all(is_token), "{batch:?}");
        assert!(batch.labels.iter().all(|id| *id == -100 || is_token(id)), "{batch:?}");
        assert!(positions.all(|at| (0..S as i32).contains(at)), "{batch:?}");
        true
    })
}
