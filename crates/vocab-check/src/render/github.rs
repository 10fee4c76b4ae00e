//! Findings as GitHub Actions workflow commands, which appear on the lines of a pull request.

use toolkit::console::escape;

use crate::Severity;
use crate::summary::Summary;

/// Line breaks are already spelled out, so a message cannot start a command of its own.
fn data(text: &str) -> String {
    escape(text).replace('%', "%25")
}

fn property(text: &str) -> String {
    data(text).replace(':', "%3A").replace(',', "%2C")
}

pub(crate) fn github(summary: &Summary) -> String {
    let annotations = summary.targets.iter().flat_map(|report| &report.findings).map(|finding| {
        let command = if finding.severity == Severity::Note {
            "notice".into()
        } else {
            finding.severity.to_string()
        };
        let line = finding.line.map(|line| format!(",line={line}")).unwrap_or_default();
        let (file, message, help) =
            (property(&finding.file), data(&finding.message), data(&finding.help));
        format!("::{command} file={file}{line},title={}::{message}%0Ahelp: {help}", finding.rule)
    });
    annotations.chain([super::totals(summary)]).collect::<Vec<_>>().join("\n")
}
