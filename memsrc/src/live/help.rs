//! The page behind `?`: caveats, keys and columns.

use ratatui::{
    style::Stylize,
    text::{Line, Span},
};

use super::Theme;
use crate::{
    profile::{Report, Source},
    text::wrap,
    views::{columns::Column, legend, summary},
};

const LABEL_WIDTH: usize = 8;

const KEYS: [[(&str, &str); 2]; 7] = [
    [("↑ ↓", "Move; also PgUp, PgDn, Home"), ("g G", "Group by the next key")],
    [("Enter", "Pod › container › process › thread"), ("s S", "Sort by the next figure")],
    [("f", "A process's functions, then lines"), ("m", "Its mappings")],
    [("c", "Its contended cache lines"), ("", "")],
    [("Esc", "Back"), ("/", "Filter by name")],
    [("w", "Whole run or last second"), ("p", "Pause; sampling goes on")],
    [("?", "This page"), ("q", "Quit")],
];

const OWN_COLUMNS: [(&str, &str); 3] = [
    (
        "THR%",
        "Scheduler periods in which the CPU limit stopped it. If this is high, the limit slows it, not a neighbour.",
    ),
    ("LAST", "Waiting over time (with faults, their number), on one scale for all rows."),
    ("~", "Too few samples to trust; w adds up the whole run."),
];

pub fn lines(report: &Report, theme: Theme, width: usize) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for caveat in summary::caveats(report) {
        lines.extend(
            wrap(&caveat, width, 0)
                .lines()
                .map(|line| Line::styled(line.to_owned(), theme.warning())),
        );
    }
    lines.push("Keys".bold().into());
    let label =
        |text: &str, width: usize| Span::styled(format!(" {text:<width$}"), theme.accent().bold());
    for [(left, does), (right, also)] in KEYS {
        lines.push(
            vec![
                label(left, LABEL_WIDTH - 1),
                format!("{does:<37}").into(),
                label(right, 5),
                also.into(),
            ]
            .into(),
        );
    }
    lines.extend([Line::default(), "Columns".bold().into()]);
    let columns: &[_] = match report.run.sampling.source {
        Source::Faults => &[Column::Accesses],
        Source::Counters if report.run.sampling.events.is_empty() => &[Column::AccessShare],
        Source::Counters => &[],
        _ => &[Column::WaitShare, Column::Mean, Column::P99, Column::Hitm],
    };
    let shared =
        columns.iter().filter_map(|&column| Some((column.title(report), legend(column, report)?)));
    for (title, meaning) in
        shared.chain(OWN_COLUMNS.map(|(title, meaning)| (title, meaning.into())))
    {
        let titles = std::iter::once(title).chain(std::iter::repeat(""));
        let wrapped = wrap(&meaning, width - LABEL_WIDTH, 0);
        lines.extend(titles.zip(wrapped.lines()).map(|(title, text)| {
            Line::from(vec![label(title, LABEL_WIDTH - 1), text.to_owned().into()])
        }));
    }
    lines
}
