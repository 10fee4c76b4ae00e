//! `loss.svg`: the training and held-out losses with their baseline, above the learning rate.

use std::ops::Range;
use std::sync::Arc;

use plotters::coord::Shift;
use plotters::prelude::*;
use toolkit::console::count;

use crate::objective::Objective;
use crate::record::{Measured, Record};
use crate::state::State;

const MAX_POINTS: usize = 500;
const TRAINING: RGBColor = RGBColor(31, 119, 180);
const HELD_OUT: RGBColor = RGBColor(214, 96, 20);
const BASELINE: RGBColor = RGBColor(110, 110, 110);
const RATE: RGBColor = RGBColor(60, 140, 90);
const FONT: (&str, u32) = ("sans-serif", 16);
const MARGIN: u32 = 12;
const Y_LABELS: u32 = 68;

type Points = Vec<(f64, f64)>;
type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), Box<dyn std::error::Error>>;

/// A run's figures by step.
#[derive(Default)]
struct Plot {
    training: Points,
    held_out: Points,
    rates: Points,
    baseline: Option<f64>,
}

/// `None` if no loss has been measured yet.
pub(crate) fn draw(state: &State, objectives: &[Arc<dyn Objective>]) -> Option<String> {
    let plot = Plot::of(state, objectives);
    plot.losses().next()?;
    let mut svg = String::new();
    plot.render(&mut svg).expect("drawing into a string cannot fail");
    Some(svg)
}

/// A run's losses, by the tokens that it had seen.
pub struct Curves {
    pub training: Points,
    pub held_out: Points,
}

impl Curves {
    pub fn of(state: &State) -> Self {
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

/// Few points are marked, since one alone makes no line.
fn line<'a>(
    points: &Points,
    colour: RGBColor,
    most_marked: usize,
) -> LineSeries<SVGBackend<'a>, (f64, f64)> {
    let radius = if points.len() <= most_marked { 3 } else { 0 };
    LineSeries::new(points.iter().copied(), colour.filled().stroke_width(2)).point_size(radius)
}

impl Plot {
    fn of(state: &State, objectives: &[Arc<dyn Objective>]) -> Self {
        let mut plot = Self::default();
        let mut training_baselines = Vec::new();
        for Record { step, measured, .. } in &state.log_history {
            let step = *step as f64;
            match measured {
                Measured::Training { loss, unigram_loss, learning_rate, .. } => {
                    plot.training.extend(loss.map(|loss| (step, loss)));
                    plot.rates.push((step, *learning_rate));
                    training_baselines.extend(*unigram_loss);
                }
                Measured::Evaluation(evaluation) => {
                    plot.held_out.push((step, evaluation.eval_loss));
                    plot.baseline = evaluation.unigram_loss;
                }
            }
        }
        if let Some(loss) = state.unlogged.reported_loss(objectives) {
            let step = state.global_step as f64;
            plot.training.push((step, loss));
            plot.rates.push((step, state.learning_rate()));
        }
        if plot.baseline.is_none() && !training_baselines.is_empty() {
            plot.baseline =
                Some(training_baselines.iter().sum::<f64>() / training_baselines.len() as f64);
        }
        Self {
            training: thin(&plot.training),
            held_out: thin(&plot.held_out),
            rates: thin(&plot.rates),
            ..plot
        }
    }

    fn losses(&self) -> impl Iterator<Item = &(f64, f64)> {
        self.training.iter().chain(&self.held_out)
    }

    /// A baseline that is far from the losses is left out, since it would flatten them.
    fn loss_range(&self) -> Range<f64> {
        let mut low = self.losses().map(|point| point.1).fold(f64::INFINITY, f64::min);
        let mut high = self.losses().map(|point| point.1).fold(low, f64::max);
        let span = high - low;
        if let Some(baseline) = self.baseline.filter(|own| (low - span..=high + span).contains(own))
        {
            (low, high) = (low.min(baseline), high.max(baseline));
        }
        let room = (0.06 * (high - low)).max(0.001 * high).max(0.001);
        (low - room).max(0.0)..high + room
    }

    fn render(&self, svg: &mut String) -> Drawn {
        let area = SVGBackend::with_string(svg, (720, 480)).into_drawing_area();
        area.fill(&WHITE)?;
        let panels = area.split_by_breakpoints([0; 0], [28, 330]);
        let last_step = self.losses().map(|point| point.0).fold(1.0, f64::max);
        let steps = 0.0..1.03 * last_step;
        self.legend(&panels[0])?;
        self.loss_panel(&panels[1], steps.clone())?;
        self.rate_panel(&panels[2], steps)?;
        Ok(area.present()?)
    }

    fn legend(&self, area: &Area) -> Drawn {
        let baseline = self.baseline.map(|baseline| {
            let place = if self.loss_range().contains(&baseline) { "" } else { ", off the scale" };
            (format!("unigram baseline {baseline:.2}{place}"), BASELINE)
        });
        let curves =
            [("training", &self.training, TRAINING), ("held-out", &self.held_out, HELD_OUT)];
        let curves = curves.into_iter().filter_map(|(name, points, colour)| {
            Some((format!("{name} {:.3}", points.last()?.1), colour))
        });
        let places = ((MARGIN + Y_LABELS) as i32..).step_by(150);
        for ((name, colour), x) in curves.chain(baseline).zip(places) {
            area.draw(&PathElement::new([(x, 20), (x + 18, 20)], colour.stroke_width(2)))?;
            area.draw(&Text::new(name, (x + 24, 14), FONT))?;
        }
        Ok(())
    }

    fn loss_panel(&self, area: &Area, steps: Range<f64>) -> Drawn {
        let losses = self.loss_range();
        let level = self.baseline.filter(|baseline| losses.contains(baseline));
        let level = Points::from_iter(level.iter().flat_map(|&y| [(0.0, y), (steps.end, y)]));
        let mut chart = ChartBuilder::on(area)
            .margin(MARGIN)
            .y_label_area_size(Y_LABELS)
            .build_cartesian_2d(steps.clone(), losses)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .label_style(FONT)
            .x_labels(step_labels(&steps))
            .y_labels(8)
            .y_desc("loss")
            .draw()?;
        chart.draw_series(line(&level, BASELINE, 0))?;
        chart.draw_series(line(&self.training, TRAINING, 20))?;
        chart.draw_series(line(&self.held_out, HELD_OUT, 60))?;
        Ok(())
    }

    fn rate_panel(&self, area: &Area, steps: Range<f64>) -> Drawn {
        let peak = self.rates.iter().map(|point| point.1).fold(1e-9, f64::max);
        let mut chart = ChartBuilder::on(area)
            .margin(MARGIN)
            .x_label_area_size(42)
            .y_label_area_size(Y_LABELS)
            .build_cartesian_2d(steps.clone(), 0.0..1.1 * peak)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .label_style(FONT)
            .x_labels(step_labels(&steps))
            .y_labels(4)
            .x_label_formatter(&|step| count(*step as u64).to_string())
            .y_label_formatter(&|&rate| if rate > 0.0 { format!("{rate:.1e}") } else { "0".into() })
            .x_desc("step")
            .y_desc("rate")
            .draw()?;
        chart.draw_series(line(&self.rates, RATE, 20))?;
        Ok(())
    }
}

/// No label falls between two steps.
fn step_labels(steps: &Range<f64>) -> usize {
    (steps.end as usize + 1).min(9)
}
