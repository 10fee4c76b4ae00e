//! The results as a grid, with a row for each model and a column for each measure.

use bert_tasks::finetuning::Baselines;

use super::{Entry, Results};
use crate::table::{points, table};

pub(super) struct Grid {
    pub(super) measures: Vec<Measure>,
    pub(super) rows: Vec<Row>,
}

pub(super) struct Measure {
    pub(super) name: String,
    /// What its figures are.
    pub(super) unit: &'static str,
    /// What guessing scores.
    pub(super) baseline: Option<Figure>,
}

pub(super) struct Row {
    pub(super) name: String,
    /// The model's place on the command line. `None` for random weights and the baselines.
    pub(super) model: Option<usize>,
    /// One for each measure.
    pub(super) figures: Vec<Option<Figure>>,
}

#[derive(Clone)]
pub(super) struct Figure {
    pub(super) value: f64,
    pub(super) deviation: f64,
    pub(super) text: String,
}

impl Figure {
    fn exact(value: f64, text: String) -> Self {
        Self { value, deviation: 0.0, text }
    }
}

impl Grid {
    /// A row of random weights follows the last model that has their shape.
    pub(super) fn new(entries: &[Entry], has_text: bool, has_pairs: bool) -> Self {
        let mut measures = Vec::new();
        if has_text {
            measures.push(Measure { name: "text".into(), unit: "bits per byte", baseline: None });
        }
        if has_pairs {
            let baseline = Some(Figure::exact(0.5, points(0.5)));
            measures.push(Measure { name: "pairs".into(), unit: "accuracy", baseline });
        }
        measures.extend(entries[0].results.tasks.iter().map(|(name, report)| {
            let score = report.validation.baselines.baseline;
            let baseline = Some(Figure::exact(score, report.metric.show(score)));
            Measure { name: name.clone(), unit: report.metric.name, baseline }
        }));
        let figures = |results: &Results| {
            let text =
                results.bits_per_byte.map(|score| Figure::exact(score, format!("{score:.3}")));
            let pairs = results.pair_accuracy.map(|score| Figure::exact(score, points(score)));
            let tasks = results.tasks.values().map(|report| {
                let score = report.validation;
                Some(Figure {
                    value: score.mean,
                    deviation: score.deviation,
                    text: report.show(score),
                })
            });
            has_text
                .then_some(text)
                .into_iter()
                .chain(has_pairs.then_some(pairs))
                .chain(tasks)
                .collect()
        };
        // A row of one of the baselines, if any task has it.
        let baseline = |name: &str, results: &Results, pick: fn(Baselines) -> Option<f64>| {
            let by_task = results.tasks.values().map(|report| {
                pick(report.validation.baselines)
                    .map(|score| Figure::exact(score, report.metric.show(score)))
            });
            let before_tasks = std::iter::repeat_n(None, measures.len() - results.tasks.len());
            let figures = Vec::from_iter(before_tasks.chain(by_task));
            figures.iter().any(Option::is_some).then(|| Row {
                name: name.into(),
                model: None,
                figures,
            })
        };
        let mut rows = Vec::new();
        for (index, entry) in entries.iter().enumerate() {
            let name = entry.model.clone();
            rows.push(Row { name, model: Some(index), figures: figures(&entry.results) });
            rows.extend(baseline("  before finetuning", &entry.results, |all| all.before));
            if entries.get(index + 1).is_none_or(|next| next.shape != entry.shape) {
                let name = "  random weights".into();
                rows.push(Row { name, model: None, figures: figures(&entry.random_weights) });
            }
        }
        rows.extend(baseline("linear baseline", &entries[0].results, |all| all.linear_baseline));
        rows.extend(baseline("BM25", &entries[0].results, |all| all.bm25));
        Self { measures, rows }
    }

    pub(super) fn text(&self) -> String {
        let line = |name: &str, cells: Vec<String>| [vec![name.into()], cells].concat();
        let show = |figure: &Option<Figure>| {
            figure.as_ref().map_or("-".into(), |score| score.text.clone())
        };
        let of_measures =
            |cell: &dyn Fn(&Measure) -> String| self.measures.iter().map(cell).collect();
        let mut lines = vec![
            line("", of_measures(&|measure| measure.name.clone())),
            line("model", of_measures(&|measure| measure.unit.into())),
        ];
        lines.extend(
            self.rows.iter().map(|row| line(&row.name, row.figures.iter().map(show).collect())),
        );
        if self.measures.iter().any(|measure| measure.baseline.is_some()) {
            lines.push(line("guessing", of_measures(&|measure| show(&measure.baseline))));
        }
        table(&lines)
    }
}
