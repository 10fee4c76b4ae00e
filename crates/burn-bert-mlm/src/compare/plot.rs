//! `compare.svg`: bars for each measure, and below them the models' training curves.

use bert_train::Curves;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use toolkit::console::escape;

use super::grid::{Grid, Row};

const WIDTH: i32 = 760;
/// Where the bars start, and how long the longest is.
const BAR_START: i32 = 270;
const BAR_LENGTH: f64 = 370.0;
const LINE_HEIGHT: i32 = 22;
const CURVES_HEIGHT: i32 = 340;
const NAME_CHARACTERS: usize = 34;
const FONT: (&str, i32) = ("sans-serif", 16);
/// Okabe and Ito's, which the colour-blind can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];
const RANDOM: RGBColor = RGBColor(185, 185, 185);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), Box<dyn std::error::Error>>;

/// `curves` has one for each model that stored its log, with the model's row.
pub(super) fn draw(grid: &Grid, curves: &[(&Row, Curves)]) -> String {
    let mut svg = String::new();
    render(&mut svg, grid, curves).expect("drawing into a string cannot fail");
    svg
}

fn colour(row: &Row) -> RGBColor {
    row.model.map_or(RANDOM, |index| COLOURS[index % COLOURS.len()])
}

/// The end of a path says most.
fn short_name(row: &Row) -> String {
    let name = escape(row.name.trim());
    match name.chars().count().checked_sub(NAME_CHARACTERS) {
        Some(surplus @ 1..) => format!("…{}", String::from_iter(name.chars().skip(surplus))),
        _ => name.into(),
    }
}

fn render(svg: &mut String, grid: &Grid, curves: &[(&Row, Curves)]) -> Drawn {
    let panel_height = LINE_HEIGHT * (grid.rows.len() as i32 + 2);
    let bars_height = panel_height * grid.measures.len() as i32;
    let height = bars_height + if curves.is_empty() { LINE_HEIGHT } else { CURVES_HEIGHT };
    let whole = SVGBackend::with_string(svg, (WIDTH as u32, height as u32)).into_drawing_area();
    whole.fill(&WHITE)?;
    let (bars, below) = whole.split_vertically(bars_height);
    for (column, panel) in bars.split_evenly((grid.measures.len(), 1)).iter().enumerate() {
        draw_bars(panel, grid, column)?;
    }
    if !curves.is_empty() {
        draw_curves(&below, curves)?;
    }
    Ok(whole.present()?)
}

fn draw_bars(panel: &Area, grid: &Grid, column: usize) -> Drawn {
    let measure = &grid.measures[column];
    let label = |text: &str, x: i32, y: i32, side: HPos| {
        panel.draw_text(text, &TextStyle::from(FONT).pos(Pos::new(side, VPos::Center)), (x, y))
    };
    let title = match &measure.baseline {
        Some(guess) => format!("{}: {}; guessing gives {}", measure.name, measure.unit, guess.text),
        None => format!("{}: {}; fewer are better", measure.name, measure.unit),
    };
    label(&escape(&title), BAR_START, LINE_HEIGHT, HPos::Left)?;
    let figures = grid.rows.iter().filter_map(|row| row.figures[column].as_ref());
    let longest = figures.map(|figure| figure.value + figure.deviation).fold(1e-9, f64::max);
    let x = |value: f64| BAR_START + (BAR_LENGTH * value.max(0.0) / longest) as i32;
    for (row, line) in grid.rows.iter().zip(2..) {
        let y = LINE_HEIGHT * line;
        label(&short_name(row), BAR_START - 8, y, HPos::Right)?;
        let Some(figure) = &row.figures[column] else { continue };
        panel.draw(&Rectangle::new(
            [(BAR_START, y - 8), (x(figure.value), y + 8)],
            colour(row).filled(),
        ))?;
        let [low, high] = [-1.0, 1.0].map(|side| x(figure.value + side * figure.deviation));
        panel.draw(&PathElement::new([(low, y), (high, y)], BLACK.stroke_width(2)))?;
        label(&figure.text, high + 8, y, HPos::Left)?;
    }
    Ok(())
}

fn draw_curves(area: &Area, curves: &[(&Row, Curves)]) -> Drawn {
    let points =
        || curves.iter().flat_map(|(_, logged)| logged.training.iter().chain(&logged.held_out));
    let tokens = points().map(|point| point.0).fold(1.0, f64::max);
    let top = points().map(|point| point.1).fold(0.1, f64::max);
    let bottom = points().map(|point| point.1).fold(top, f64::min);
    let mut chart = ChartBuilder::on(area)
        .caption(
            "training loss, and held-out loss as dots; these compare only within a vocabulary",
            FONT,
        )
        .margin(16)
        .x_label_area_size(42)
        .y_label_area_size(48)
        .build_cartesian_2d(0.0..1.02 * tokens, 0.9 * bottom..1.1 * top)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .label_style(FONT)
        .x_label_formatter(&|tokens| format!("{}", tokens.round() / 1e6))
        .x_desc("million tokens")
        .y_desc("loss per token")
        .draw()?;
    for (row, logged) in curves {
        let style = colour(row).filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(logged.training.iter().copied(), style))?
            .label(short_name(row))
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
        chart.draw_series(logged.held_out.iter().map(|&point| Circle::new(point, 4, style)))?;
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend.position(SeriesLabelPosition::UpperRight).label_font(FONT).draw()?)
}
