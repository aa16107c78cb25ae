//! The top of the screen: how the machine is sampled, what is lost, and where its loads come from.

use std::time::Duration;

use memsrc_common::Op;
use ratatui::{
    style::{Style, Stylize},
    text::{Line, Span as Text},
};

use super::{Span, Theme, timeline::Timeline};
use crate::{
    number::{count, percent},
    profile::{Place, Source},
    text::{harmless, shorten},
    views::{bar::place_name, summary},
};

const LABEL_WIDTH: usize = 7;

pub fn lines(timeline: &Timeline, span: Span, theme: Theme, width: usize) -> Vec<Line<'static>> {
    let (run, total) = (&timeline.run, timeline.total(span));
    let source = format!(" {} · {}", run.sampling, summary::scope(run));
    let mut title =
        spread(&source, Style::new(), vec![clock(run.duration).dim()], width - LABEL_WIDTH + 1);
    title.spans.insert(0, Text::styled("memsrc", theme.accent().bold()));

    let rate = u128::from(timeline.total(Span::Last).samples()) * 1000
        / timeline.interval.as_millis().max(1);
    let losses = summary::losses(&run.lost);
    let lost = match (losses.is_empty(), run.lost.skipped) {
        (true, Some(_)) => " · none lost",
        (true, None) => " · no loss seen",
        (false, _) => "",
    };
    let figures = format!(
        "{:LABEL_WIDTH$}{} samples/s{lost} · {}% unknown · memsrc uses {}% CPU",
        "",
        count(rate.try_into().unwrap_or(u64::MAX)),
        summary::unknown_percent(total, run.sampling.main_op()),
        percent(Some(timeline.own_cpu)),
    );

    let faults = (run.sampling.source == Source::Faults).then(|| {
        let why =
            if run.fallback.is_some() { "No memory sampling here (? says why): " } else { "" };
        format!("{why}PAGE FAULTS, which are not cache misses.")
    });
    let counters = (run.sampling.source == Source::Counters).then(|| {
        "COUNTERS, which see no L1 hits and give no latency or addresses (? says more).".into()
    });
    let losses = (!losses.is_empty()).then(|| format!("Lost: {}.", losses.join("; ")));
    let more = if run.notes.len() > 1 {
        format!("{} notes (? shows all): ", run.notes.len())
    } else {
        String::new()
    };
    let note = run.notes.first().map(|note| more + &harmless(note));
    let warnings = [faults, counters, losses, note].into_iter().flatten();

    let op = run.sampling.main_op();
    let warnings = warnings
        .map(|warning| Line::styled(shorten(&warning, width).into_owned(), theme.warning()));
    let top = [title, figures.into()].into_iter().chain(warnings);
    if op == Op::Event {
        return top.collect();
    }
    let label = match op {
        Op::Fault => "Faults",
        Op::Store => "Stores",
        _ => "Loads",
    };
    let mut bar = Line::from(format!("{label:LABEL_WIDTH$}").bold());
    bar.extend(theme.bar(total, op, width - LABEL_WIDTH));
    let mut legend = vec![Line::from(" ".repeat(LABEL_WIDTH))];
    for place in Place::ALL {
        let Some(share) = total.share_at(op, place.holds()).filter(|&share| share > 0.0) else {
            continue;
        };
        let text = format!("{} {}%  ", place_name(place), percent(Some(share)));
        if legend.last().is_some_and(|line| line.width() + text.len() > width) {
            legend.push(" ".repeat(LABEL_WIDTH).into());
        }
        legend
            .last_mut()
            .into_iter()
            .for_each(|line| line.extend([theme.cells(place, 1), format!(" {text}").into()]));
    }

    top.chain([bar]).chain(legend).collect()
}

/// `left`, shortened if need be, and `right` at the far edge.
pub fn spread(left: &str, style: Style, right: Vec<Text<'static>>, width: usize) -> Line<'static> {
    let room = width.saturating_sub(right.iter().map(Text::width).sum::<usize>() + 1);
    let left = Text::styled(shorten(left, room).into_owned(), style);
    let gap = " ".repeat(room.saturating_sub(left.width()) + 1);
    [left, gap.into()].into_iter().chain(right).collect()
}

pub fn clock(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..3600 => format!("{}:{:02}", seconds / 60, seconds % 60),
        seconds => format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
    }
}
