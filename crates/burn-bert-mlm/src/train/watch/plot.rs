//! `loss.svg`: the training and held-out losses, with the unigram baseline.

use plotters::prelude::*;

use crate::train::state::{Measured, Record, State};

const MAX_POINTS: usize = 500;
const TRAINING: RGBColor = RGBColor(31, 119, 180);
const HELD_OUT: RGBColor = RGBColor(214, 96, 20);
const BASELINE: RGBColor = RGBColor(110, 110, 110);

type Points = Vec<(f64, f64)>;

pub(super) fn draw(history: &[Record]) -> String {
    let mut training = Points::new();
    let mut held_out = Points::new();
    let mut training_baselines = Vec::new();
    let mut held_out_baseline = None;
    for Record { step, measured, .. } in history {
        let step = *step as f64;
        match measured {
            Measured::Training { loss, unigram_loss, .. } => {
                training.extend(loss.map(|loss| (step, loss)));
                training_baselines.extend(*unigram_loss);
            }
            Measured::Evaluation(evaluation) => {
                held_out.push((step, evaluation.eval_loss));
                held_out_baseline = evaluation.unigram_loss;
            }
        }
    }
    let mean = training_baselines.iter().sum::<f64>() / training_baselines.len() as f64;
    let baseline = held_out_baseline.or((!training_baselines.is_empty()).then_some(mean));
    let mut svg = String::new();
    render(&mut svg, &thin(&training), &thin(&held_out), baseline)
        .expect("drawing into a string cannot fail");
    svg
}

/// A run's losses, by the tokens that it had seen.
pub(crate) struct Curves {
    pub(crate) training: Points,
    pub(crate) held_out: Points,
}

impl Curves {
    pub(crate) fn of(state: &State) -> Self {
        let mut training = Points::new();
        let mut held_out = Points::new();
        for Record { tokens, measured, .. } in &state.log_history {
            let tokens = *tokens as f64;
            match measured {
                Measured::Training { loss, .. } => training.extend(loss.map(|loss| (tokens, loss))),
                Measured::Evaluation(evaluation) => held_out.push((tokens, evaluation.eval_loss)),
            }
        }
        Self { training: thin(&training), held_out: thin(&held_out) }
    }
}

/// Averages neighbours, so that a month's run is still a small file.
fn thin(points: &[(f64, f64)]) -> Points {
    let mean = |group: &[(f64, f64)]| {
        let (x, y) = group.iter().fold((0.0, 0.0), |sum, point| (sum.0 + point.0, sum.1 + point.1));
        (x / group.len() as f64, y / group.len() as f64)
    };
    points.chunks(points.len().div_ceil(MAX_POINTS).max(1)).map(mean).collect()
}

fn render(
    svg: &mut String,
    training: &Points,
    held_out: &Points,
    baseline: Option<f64>,
) -> Result<(), Box<dyn std::error::Error>> {
    let all = || training.iter().chain(held_out);
    let last_step = all().map(|point| point.0).fold(1.0, f64::max);
    // With room for the legend above the curves.
    let top = 1.3 * all().map(|point| point.1).fold(baseline.unwrap_or(0.0).max(0.1), f64::max);
    let area = SVGBackend::with_string(svg, (720, 400)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(16)
        .x_label_area_size(42)
        .y_label_area_size(48)
        .build_cartesian_2d(0.0..1.02 * last_step, 0.0..top)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .label_style(("sans-serif", 16))
        .x_labels((last_step as usize + 1).min(10))
        .x_label_formatter(&|step| format!("{step:.0}"))
        .x_desc("step")
        .y_desc("loss")
        .draw()?;
    let level = Points::from_iter(baseline.iter().flat_map(|&y| [(0.0, y), (1.02 * last_step, y)]));
    let baseline = format!("unigram baseline {:.2}", baseline.unwrap_or(0.0));
    for (name, points, colour, dots) in [
        (&*baseline, &level, BASELINE, false),
        ("training", training, TRAINING, training.len() < 20),
        ("held-out", held_out, HELD_OUT, true),
    ] {
        let style = colour.filled().stroke_width(2);
        if !points.is_empty() {
            let line =
                LineSeries::new(points.iter().copied(), style).point_size(if dots { 3 } else { 0 });
            chart
                .draw_series(line)?
                .label(name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
        }
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperRight).label_font(("sans-serif", 16)).draw()?;
    Ok(area.present()?)
}
