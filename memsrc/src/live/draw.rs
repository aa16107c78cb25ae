//! Divides the terminal among the header, the rows, the histograms and the keys.

use clap::ValueEnum;
use ratatui::{
    Frame,
    layout::Rect,
    style::Stylize,
    text::{Line, Span as Text},
};

use super::{Mode, Screen, Span, header, help, histograms, rows};
use crate::{
    number,
    profile::{Key, Owner, Report, Sort},
    text::{harmless, shorten, wrap},
    views::{self, columns::Column},
};

const SMALLEST: (u16, u16) = (40, 10);
/// From this height on there is room for histograms on the first page too.
const TALL: usize = 32;

impl Screen {
    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let area = frame.area();
        let lines = if area.width < SMALLEST.0 || area.height < SMALLEST.1 {
            vec![Line::from("Too small."), Line::from("q quits.")]
        } else {
            self.lines(area)
        };
        for (line, row) in lines.into_iter().zip(area.rows()) {
            frame.render_widget(line, row);
        }
    }

    fn lines(&mut self, area: Rect) -> Vec<Line<'static>> {
        let (width, height) = (usize::from(area.width), usize::from(area.height));
        let report = self.take_report();
        let mut lines = if self.mode == Mode::Help {
            help::lines(&report, self.theme, width)
        } else {
            self.page_lines(&report, width, height)
        };
        lines.resize(height - 1, Line::default());
        lines.push(self.footer(width));
        self.report = Some(report);
        lines
    }

    fn page_lines(&mut self, report: &Report, width: usize, height: usize) -> Vec<Line<'static>> {
        let mut lines = header::lines(self.shown(), self.span, self.theme, width);
        lines.extend([Line::default(), self.breadcrumbs(report, width)]);
        // Less the columns' titles and the footer.
        let room = height.saturating_sub(lines.len() + 2).max(1);
        if self.page.of_lines {
            lines.extend(self.cache_lines(width, room + 1).map(Line::from));
            return lines;
        }
        let wants_histograms =
            report.run.sampling.has_latency() && (!self.trail.is_empty() || height >= TALL);
        let selected = report.rows.get(self.page.cursor).filter(|_| wants_histograms);
        // Sized for all rows' levels, so that the list does not jump as the cursor moves.
        let panel_height = if selected.is_some() {
            histograms::height(&report.total).min(room * 3 / 5)
        } else {
            0
        };

        self.page_size = room - panel_height;
        let page = &mut self.page;
        page.scroll =
            page.scroll.clamp((page.cursor + 1).saturating_sub(self.page_size), page.cursor);
        page.scroll = page.scroll.min(report.rows.len().saturating_sub(self.page_size));
        let visible =
            &report.rows[page.scroll..report.rows.len().min(page.scroll + self.page_size)];
        let cursor = page.cursor - page.scroll;
        let extras = self.extras(visible);
        let table = rows::Table {
            report,
            rows: visible,
            cursor,
            peak: extras
                .iter()
                .flat_map(|extras| &extras.history)
                .copied()
                .fold(f32::MIN_POSITIVE, f32::max),
            extras,
            intervals: self.shown().intervals,
            throttling: self.shows_cgroups(),
            theme: self.theme,
        };
        let end = lines.len() + 1 + self.page_size;
        lines.extend(table.lines(width));
        lines.extend(visible.is_empty().then(|| self.nothing_to_show().dim().into()));
        lines.resize(end, Line::default());
        if let Some(row) = selected {
            let name = row
                .owner
                .as_ref()
                .map_or_else(|| "(other)".into(), |owner| label(owner, &report.by));
            lines.extend(histograms::lines(&row.tally, &name, self.theme, width, panel_height));
        }
        lines
    }

    fn cache_lines(&mut self, width: usize, height: usize) -> impl Iterator<Item = String> + use<> {
        let sampling = &self.timeline.run.sampling;
        let text = if sampling.reports_contention() {
            let contended = self.lines.0.iter().map(|line| line.uses.contended()).sum();
            views::lines::list(&self.lines.0, self.lines.1, contended, sampling.reported, width)
        } else {
            let (why, remedy) = sampling.why_no_contention();
            wrap(&format!("Contended lines cannot be found: {why}. {remedy}"), width, 0)
                .lines()
                .map(Into::into)
                .collect()
        };
        (self.page_size, self.page.scroll) =
            (height, self.page.scroll.min(text.len().saturating_sub(height)));
        text.into_iter().skip(self.page.scroll).take(height)
    }

    fn nothing_to_show(&self) -> &'static str {
        match (self.shown().intervals, self.page.filter.is_empty(), self.span) {
            (0, ..) => " Sampling…",
            (_, false, _) => " No row matches the filter; Esc clears it.",
            (.., Span::Last) => " No samples in the last second; w shows the whole run.",
            (.., Span::Whole) => " No samples yet.",
        }
    }

    fn breadcrumbs(&self, report: &Report, width: usize) -> Line<'static> {
        let span = match self.span {
            Span::Last => "last second".into(),
            Span::Whole => format!("whole run, {}", header::clock(self.shown().run.duration)),
        };
        let filter = Some(&self.page.filter).filter(|filter| !filter.is_empty());
        let filter = filter
            .map(|filter| format!("\"{}\" · ", shorten(&harmless(filter), 12)))
            .unwrap_or_default();
        let sort = if self.sort == Sort::Wait && !report.run.sampling.has_latency() {
            Sort::Accesses
        } else {
            self.sort
        };
        let sort =
            sort.to_possible_value().map(|sort| sort.get_name().to_owned()).unwrap_or_default();
        let mut state = vec![format!("{filter}by {sort} · {span}").dim()];
        state.extend(self.frozen.is_some().then(|| Text::styled(" PAUSED", self.theme.warning())));

        let noun = match self.page.by[..] {
            [Key::Pid] => "process",
            [Key::Tid] => "thread",
            [Key::Comm] => "name",
            [Key::Cgroup] => "cgroup",
            [Key::Container] => "container",
            [Key::Pod] => "pod",
            [Key::Cpu] => "CPU",
            [Key::Node] => "node",
            [Key::Symbol] => "function",
            [Key::Line] => "line",
            [Key::Mapping] => "mapping",
            [Key::Object] => "object",
            _ => "row",
        };
        // Neither "(no pod)" nor "(other)" is one.
        let is_one = |owner: &Owner| match self.page.by[..] {
            [Key::Pod] => owner.pod.is_some(),
            [Key::Container] => owner.container.is_some(),
            _ => true,
        };
        let named = report.rows.iter().filter(|row| row.owner.as_ref().is_some_and(is_one)).count();
        let mut count = number::count_of((named + report.cut) as u64, noun);
        if self.page.of_lines {
            count = number::count_of(
                (self.lines.0.len() + self.lines.1) as u64,
                "contended cache line",
            );
            state[0] = "since this page was opened".dim();
        }
        let opened =
            self.trail.iter().filter_map(|page| Some(label(page.chosen.as_ref()?, &page.by)));
        let path = opened.chain([count]).collect::<Vec<_>>().join(" › ");
        header::spread(&path, self.theme.accent().bold(), state, width)
    }

    fn footer(&self, width: usize) -> Line<'static> {
        let in_process = self.opened_pid().is_some();
        let hints = match self.mode {
            Mode::Filtering => {
                return vec![
                    "/".bold(),
                    harmless(&self.page.filter).into_owned().into(),
                    " ".reversed(),
                    "  Enter keeps it, Esc clears it".dim(),
                ]
                .into();
            }
            Mode::Help => vec![("Any key", "back")],
            Mode::Browsing => [
                Some(("q", "quit")),
                Some(("?", "help")),
                self.next_key().map(|_| ("↵", "open")),
                (!self.trail.is_empty()).then_some(("Esc", "back")),
                in_process.then_some(("f m c", "inside")),
                Some(("g", "group")),
                Some(("s", "sort")),
                Some(("/", "filter")),
                Some(("w", if self.span == Span::Last { "whole" } else { "last" })),
                Some(("p", if self.frozen.is_some() { "resume" } else { "pause" })),
            ]
            .into_iter()
            .flatten()
            .collect(),
        };
        let mut line = Line::default();
        for (key, action) in hints {
            if line.width() + key.chars().count() + 1 + action.len() <= width {
                line.extend([
                    Text::styled(key, self.theme.accent().bold()),
                    format!(" {action}  ").dim(),
                ]);
            }
        }
        line
    }
}

fn label(owner: &Owner, by: &[Key]) -> String {
    Column::naming(by).iter().filter_map(|column| column.label(owner)).collect::<Vec<_>>().join(" ")
}
