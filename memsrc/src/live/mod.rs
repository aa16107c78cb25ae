//! The live screen: its state, what keys do to it, and how it is drawn. It knows only the model;
//! `commands::screen` gives it a terminal and a sampler.

mod draw;
mod header;
mod help;
mod histograms;
mod keys;
mod rows;
#[cfg(test)]
mod tests;
mod theme;
mod timeline;

use std::time::Duration;

use clap::ValueEnum;
pub use keys::Outcome;
use rustc_hash::FxHashMap;
pub use theme::Theme;
use timeline::{History, Span, Timeline};

use crate::{
    names::Throttling,
    profile::{Key, Owner, Profile, Report, Run, Sort},
    views::columns::Column,
};

/// From the outside in: what Enter leads through.
const DRILL_ORDER: [Key; 4] = [Key::Pod, Key::Container, Key::Pid, Key::Tid];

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
    /// The page's rows, until something changes them.
    report: Option<Report>,
    /// How many rows the last frame had room for.
    page_size: usize,
}

/// What a row shows beside its tally.
#[derive(Default)]
struct Extras {
    history: History,
    throttled: Option<f64>,
}

impl Screen {
    pub fn new(settings: Settings, run: Run, throttling: Option<Throttling>) -> Self {
        let Settings { available, by, sort, limit, theme } = settings;
        Self {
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
            report: None,
            page_size: 1,
        }
    }

    /// Adds the samples since the last call, and memsrc's own CPU time in that while.
    pub fn advance(&mut self, samples: Profile, run: Run, own_cpu: Duration) {
        if self.frozen.is_none() {
            // First, so that the timeline's tallies are its own again and need no copying.
            self.report = None;
            if let Some(throttling) = &mut self.throttling {
                throttling.tick();
            }
        }
        self.timeline.advance(samples, run, own_cpu);
    }

    fn shown(&self) -> &Timeline {
        self.frozen.as_ref().unwrap_or(&self.timeline)
    }

    /// Whether `owner` is in every row that was opened on the way here.
    fn within_trail(&self, owner: &Owner) -> bool {
        self.trail.iter().all(|page| page.chosen == Some(owner.under(&page.by)))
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

    fn make_report(&self) -> Report {
        let (timeline, by) = (self.shown(), &self.page.by);
        let mut groups = Profile::default();
        for (owner, tally) in
            timeline.tallies(self.span).filter(|(owner, _)| self.within_trail(owner))
        {
            groups.add(owner.under(by), tally);
        }
        if self.trail.is_empty() {
            groups.overflow = timeline.overflow(self.span).clone();
        }
        let filtered = !self.page.filter.trim().is_empty();
        let mut report = Report::of_groups(
            timeline.run.clone(),
            groups,
            by,
            self.sort,
            self.limit.filter(|_| !filtered),
        );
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

    /// The extras of the rows in view.
    #[expect(clippy::mutable_key_type, reason = "a cgroup's names are not hashed")]
    fn extras<'a>(&mut self, owners: impl Iterator<Item = &'a Owner>) -> FxHashMap<Owner, Extras> {
        let mut extras: FxHashMap<_, _> =
            owners.map(|owner| (owner.clone(), Extras::default())).collect();
        let mut throttling = self.throttling.take();
        for (owner, history) in
            self.shown().histories().filter(|(owner, _)| self.within_trail(owner))
        {
            let row = owner.under(&self.page.by);
            let Some(extras) = extras.get_mut(&row) else { continue };
            extras.history.add(history);
            // "(no pod)" has no limit of its own, and may have thousands of cgroups.
            let is_one = row.cgroup.is_some() || row.container.is_some() || row.pod.is_some();
            if let (true, Some(throttling), Some(path)) = (
                is_one,
                &mut throttling,
                owner.cgroup.as_ref().and_then(|cgroup| cgroup.path.as_ref()),
            ) {
                let share = throttling.share(path, self.span == Span::Whole);
                extras.throttled = extras.throttled.into_iter().chain(share).reduce(f64::max);
            }
        }
        self.throttling = throttling;
        extras
    }

    /// The key that Enter leads to from this page.
    fn next_key(&self) -> Option<Key> {
        let depth = |key: &Key| match key {
            Key::Pod => 1,
            Key::Container | Key::Cgroup | Key::Comm | Key::Cpu | Key::Node => 2,
            Key::Pid => 3,
            Key::Tid => 4,
        };
        let depth = self.page.by.iter().map(depth).max().unwrap_or(0);
        DRILL_ORDER[depth..].iter().copied().find(|key| self.available.contains(key))
    }

    /// The orders that these samples allow.
    fn sorts(&self) -> Vec<Sort> {
        let sampling = &self.timeline.run.sampling;
        Sort::value_variants().iter().copied().filter(|sort| sort.check(sampling).is_ok()).collect()
    }
}
