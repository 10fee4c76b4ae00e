//! Tables for the terminal.

use toolkit::console::escape;
use unicode_width::UnicodeWidthStr;

/// Aligns `rows`, the first cell of each to the left and the others to the right. It escapes them.
pub(crate) fn table(rows: &[Vec<String>]) -> String {
    let rows = Vec::from_iter(rows.iter().map(|row| Vec::from_iter(row.iter().map(|c| escape(c)))));
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.width())).max();
    let widths = Vec::from_iter((0..).map_while(width));
    let mut text = String::new();
    for row in &rows {
        let mut line = String::new();
        for (column, (cell, width)) in row.iter().zip(&widths).enumerate() {
            let padding = " ".repeat(width - cell.width());
            line += &if column == 0 {
                format!("{cell}{padding}")
            } else {
                format!("  {padding}{cell}")
            };
        }
        text += line.trim_end();
        text.push('\n');
    }
    text
}

/// A share as a percentage, without the sign.
pub(crate) fn points(share: f64) -> String {
    format!("{:.1}", 100.0 * share)
}
