//! The live screen: its state, what keys do to it, and how it is drawn. It knows only the model;
//! `commands::screen` gives it a terminal and a sampler.

mod draw;
mod grouping;
mod header;
mod help;
mod histograms;
mod keys;
mod rows;
#[cfg(test)]
mod tests;
mod theme;
mod timeline;

use std::{rc::Rc, time::Duration};

use clap::ValueEnum;
use grouping::{Grouping, Question};
pub use keys::Outcome;
pub use theme::Theme;
use timeline::{Span, Timeline};

use crate::{
    names::Throttling,
    profile::{CacheLine, Interest, Key, Owner, Report, Row, Run, Sink, Sort, Tally},
    views::columns::Column,
};

/// From the outside in: what Enter leads through.
const DRILL_ORDER: [Key; 6] =
    [Key::Pod, Key::Container, Key::Pid, Key::Tid, Key::Symbol, Key::Line];

const LINE_SIZE: u8 = 64;

pub struct Settings {
    /// The keys that the samples have.
    pub available: Vec<Key>,
    pub by: Vec<Key>,
    pub sort: Sort,
    pub limit: Option<usize>,
    pub theme: Theme,
}

/// One list of rows: the first, or one that Enter opened.
#[derive(Clone, Default)]
struct Page {
    by: Vec<Key>,
    /// It shows cache lines and no rows.
    of_lines: bool,
    filter: String,
    /// The row that the cursor follows as ranks change. Without one it stays at `cursor`.
    chosen: Option<Owner>,
    cursor: usize,
    scroll: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Browsing,
    Filtering,
    Help,
}

pub struct Screen {
    available: Vec<Key>,
    sort: Sort,
    limit: Option<usize>,
    theme: Theme,
    timeline: Timeline,
    /// What is shown during a pause, while the timeline goes on.
    frozen: Option<Timeline>,
    throttling: Option<Throttling>,
    span: Span,
    mode: Mode,
    /// The pages that Enter left, each with its row chosen.
    trail: Vec<Page>,
    page: Page,
    grouping: Grouping,
    /// The page's rows, until something changes them.
    report: Option<Report>,
    /// For a page of cache lines: the worst, and how many more there are.
    lines: (Vec<CacheLine>, usize),
    /// Whether the first page goes by code or data, so that all processes are looked into.
    all_sites: bool,
    /// How many rows the last frame had room for.
    page_size: usize,
}

/// What a row shows beside its tally.
#[derive(Default)]
struct Extras {
    history: Vec<f32>,
    throttled: Option<f64>,
}

impl Screen {
    pub fn new(settings: Settings, run: Run, throttling: Option<Throttling>) -> Self {
        let Settings { available, by, sort, limit, theme } = settings;
        Self {
            all_sites: by.iter().any(|key| key.needs_sites()),
            lines: <_>::default(),
            available,
            sort,
            limit,
            theme,
            timeline: Timeline::new(run),
            frozen: None,
            throttling,
            span: Span::Last,
            mode: Mode::Browsing,
            trail: Vec::new(),
            page: Page { by, ..Page::default() },
            grouping: Grouping::default(),
            report: None,
            page_size: 1,
        }
    }

    /// Takes the samples of the interval under way.
    pub fn sink(&mut self) -> &mut dyn Sink {
        &mut self.timeline
    }

    /// Leaves their memory to a drain, and the timeline's tallies unshared.
    pub fn drop_rows(&mut self) {
        self.report.take_if(|_| self.frozen.is_none());
    }

    /// Ends the interval, in which memsrc itself used `own_cpu`.
    pub fn advance(&mut self, run: Run, own_cpu: Duration) {
        self.drop_rows();
        if let (None, Some(throttling)) = (&self.frozen, &mut self.throttling) {
            throttling.tick();
        }
        self.timeline.advance(run, own_cpu);
    }

    /// The sites and lines that the page needs. They cost something, and are kept only meanwhile.
    pub fn interest(&self) -> Interest {
        if self.page.of_lines {
            // Other processes may share this one's lines.
            let line_size = self.timeline.run.sampling.reports_contention().then_some(LINE_SIZE);
            return Interest { line_size, ..Interest::default() };
        }
        let shown = || self.trail.iter().chain([&self.page]).flat_map(|page| &page.by);
        let needed =
            |key: &Key| shown().any(|shown| shown == key || shown.needs_data() && key.needs_data());
        let keys = [Key::Symbol, Key::Line, Key::Mapping, Key::Object]
            .into_iter()
            .filter(needed)
            .collect();
        Interest { pid: self.opened_pid().filter(|_| !self.all_sites), keys, line_size: None }
    }

    /// The process that the page is inside of.
    pub fn opened_pid(&self) -> Option<u32> {
        self.trail.iter().find_map(|page| Some(page.chosen.as_ref()?.process?.pid))
    }

    pub fn set_lines(&mut self, lines: (Vec<CacheLine>, usize)) {
        if self.frozen.is_none() {
            self.lines = lines;
        }
    }

    fn shown(&self) -> &Timeline {
        self.frozen.as_ref().unwrap_or(&self.timeline)
    }

    /// The page's rows, which the caller puts back.
    fn take_report(&mut self) -> Report {
        let report = self.report.take().unwrap_or_else(|| self.make_report());
        let found = self.page.chosen.as_ref().and_then(|chosen| {
            report.rows.iter().position(|row| row.owner.as_ref() == Some(chosen))
        });
        self.page.cursor =
            found.unwrap_or(self.page.cursor).min(report.rows.len().saturating_sub(1));
        report
    }

    fn make_report(&mut self) -> Report {
        let (timeline, by) = (self.frozen.as_ref().unwrap_or(&self.timeline), &self.page.by);
        let within = self
            .trail
            .iter()
            .filter_map(|page| Some((page.by.clone(), page.chosen.clone()?)))
            .collect();
        self.grouping.update(timeline, Question { by: by.clone(), within, folds: timeline.folds });
        let mut sums = vec![None::<Rc<Tally>>; self.grouping.rows.len()];
        // A row that has gone quiet stays while it is chosen. So does a cgroup with a history, which
        // shows when that happened.
        let chosen =
            self.page.chosen.as_ref().and_then(|owner| self.grouping.rows.get_index_of(owner));
        let lingers = by.iter().all(|key| key.needs_cgroups());
        for ((_, record), &row) in timeline.records().zip(&self.grouping.row_of) {
            let Some(row) = row else { continue };
            let tally = record.tally(self.span);
            let stays =
                Some(row) == chosen || lingers && !record.history.is_over(timeline.intervals);
            match &mut sums[row] {
                None if stays || !tally.is_empty() => sums[row] = Some(tally.clone()),
                Some(sum) if !tally.is_empty() => Rc::make_mut(sum).merge(tally),
                _ => {}
            }
        }
        let groups = self
            .grouping
            .rows
            .iter()
            .zip(&sums)
            .filter_map(|(owner, sum)| Some((owner, sum.as_ref()?)));
        let overflow =
            if self.trail.is_empty() { timeline.overflow(self.span) } else { &Tally::default() };
        let filtered = !self.page.filter.trim().is_empty();
        let limit = self.limit.filter(|_| !filtered);
        let mut report =
            Report::of_groups(timeline.run.clone(), groups, overflow, by, self.sort, limit);
        if filtered {
            // After the totals, so that a row's share does not depend on the filter.
            let (naming, wanted) = (Column::naming(by), self.page.filter.trim().to_lowercase());
            let matches = |owner: &Owner| {
                naming
                    .iter()
                    .filter_map(|column| column.label(owner))
                    .any(|label| label.to_lowercase().contains(&wanted))
            };
            report.rows.retain(|row| row.owner.as_ref().is_some_and(matches));
        }
        report
    }

    /// Whether the page's rows are made of cgroups, which can be throttled.
    fn shows_cgroups(&self) -> bool {
        self.page.by.iter().any(|key| key.needs_cgroups())
    }

    /// The extras of each of the rows in view.
    fn extras(&mut self, rows: &[Row]) -> Vec<Extras> {
        let mut extras: Vec<_> = rows.iter().map(|_| Extras::default()).collect();
        let mut place_of = vec![None; self.grouping.rows.len()];
        for (place, row) in rows.iter().enumerate() {
            if let Some(index) =
                row.owner.as_ref().and_then(|owner| self.grouping.rows.get_index_of(owner))
            {
                place_of[index] = Some(place);
            }
        }
        let timeline = self.frozen.as_ref().unwrap_or(&self.timeline);
        for ((owner, record), &row) in timeline.records().zip(&self.grouping.row_of) {
            let Some((row, place)) =
                row.and_then(|row| Some((&self.grouping.rows[row], place_of[row]?)))
            else {
                continue;
            };
            let extras = &mut extras[place];
            record.history.add_to(&mut extras.history, timeline.intervals);
            // "(no pod)" has no limit of its own, and may have thousands of cgroups.
            let is_one = row.cgroup.is_some() || row.container.is_some() || row.pod.is_some();
            let path =
                owner.cgroup.as_ref().and_then(|cgroup| cgroup.path.as_ref()).filter(|_| is_one);
            if let (Some(throttling), Some(path)) = (&mut self.throttling, path) {
                let share = throttling.share(path, self.span == Span::Whole);
                extras.throttled = extras.throttled.into_iter().chain(share).reduce(f64::max);
            }
        }
        extras
    }

    /// The key that Enter leads to from this page.
    fn next_key(&self) -> Option<Key> {
        let depth = |key: &Key| match key {
            Key::Pod => 1,
            Key::Container | Key::Cgroup | Key::Comm | Key::Cpu | Key::Node => 2,
            Key::Pid => 3,
            Key::Tid => 4,
            Key::Symbol => 5,
            Key::Line | Key::Mapping | Key::Object | Key::Stack => 6,
        };
        let depth = self.page.by.iter().map(depth).max().unwrap_or(0);
        DRILL_ORDER[depth..]
            .iter()
            .copied()
            .find(|key| self.available.contains(key))
            .filter(|_| !self.page.of_lines)
    }

    /// The keys that still tell rows apart inside the rows that were opened.
    fn groupings(&self) -> Vec<Key> {
        let opened = self
            .trail
            .iter()
            .flat_map(|page| &page.by)
            .filter_map(|key| DRILL_ORDER.iter().position(|step| step == key))
            .max();
        let settled = opened.map_or(&[][..], |depth| &DRILL_ORDER[..=depth]);
        let has_sites = self.all_sites || self.opened_pid().is_some();
        self.available
            .iter()
            .copied()
            .filter(|key| !settled.contains(key) && (has_sites || !key.needs_sites()))
            .collect()
    }

    /// The orders that these samples allow.
    fn sorts(&self) -> Vec<Sort> {
        let sampling = &self.timeline.run.sampling;
        Sort::value_variants()
            .iter()
            .copied()
            .filter(|&sort| {
                sort.check(sampling).is_ok()
                    && (sort != Sort::Accesses || sampling.has_latency() || sort == self.sort)
            })
            .collect()
    }
}
