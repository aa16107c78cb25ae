//! Compares two profiles, and tells change from sampling noise.

mod estimate;
mod metric;
#[cfg(test)]
mod tests;

use std::{cmp::Reverse, rc::Rc};

use estimate::Estimate;
pub use estimate::{FALSE_ALARMS, FEWEST_SAMPLES};
use memsrc_common::Op;
pub use metric::Metric;

use crate::{
    error::{Kind, Result},
    profile::{
        ByOwner, Container, Frame, Key, Owner, Pod, Process, Profile, Region, Run, Site, Symbol,
        Tally, file_name,
    },
};

/// From the least telling to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    TooFewSamples,
    WithinNoise,
    OnlyBefore,
    OnlyAfter,
    /// More than noise, but neither good nor bad by itself, or too little to matter.
    Changed,
    Improvement,
    Regression,
}

#[derive(Debug)]
pub struct Change {
    pub metric: Metric,
    pub before: f64,
    pub after: f64,
    /// Of `after - before`. All intervals of a comparison hold together.
    pub interval: [f64; 2],
    pub verdict: Verdict,
}

#[derive(Debug)]
pub struct Row {
    /// `None` for all samples together.
    pub owner: Option<Owner>,
    /// Of the operation that is compared.
    pub samples: [u64; 2],
    /// Whether a side that lacks the row has samples without an owner.
    may_be_in_other: bool,
    pub changes: Vec<Change>,
}

impl Row {
    pub fn is_compared(&self) -> bool {
        !self.changes.is_empty()
    }

    pub fn verdict(&self) -> Verdict {
        self.changes.iter().map(|change| change.verdict).max().unwrap_or(
            match self.samples.into() {
                _ if self.may_be_in_other => Verdict::TooFewSamples,
                (FEWEST_SAMPLES.., 0) => Verdict::OnlyBefore,
                (0, FEWEST_SAMPLES..) => Verdict::OnlyAfter,
                _ => Verdict::TooFewSamples,
            },
        )
    }
}

pub struct Diff {
    pub runs: [Run; 2],
    pub by: Vec<Key>,
    /// By how much of itself a cost must change to count as better or worse.
    pub min_effect: f64,
    pub ignores_stores: bool,
    pub total: Row,
    /// The most telling first.
    pub rows: Vec<Row>,
}

impl Diff {
    pub fn new(
        before: (Run, Profile),
        after: (Run, Profile),
        by: &[Key],
        min_effect: f64,
    ) -> Result<Self> {
        let (runs, profiles) = ([before.0, after.0], [before.1, after.1]);
        check_comparable(&runs)?;
        let mut totals = profiles.each_ref().map(|profile| profile.other.clone());
        let mut pairs = ByOwner::<[Tally; 2]>::default();
        for (side, profile) in profiles.iter().enumerate() {
            for (owner, tally) in &profile.owners {
                totals[side].merge(tally);
                pairs.entry(name(owner, by)).or_default()[side].merge(tally);
            }
        }
        let metrics = Metric::all(runs.each_ref(), totals.each_ref());
        let estimates = |[before, after]: &[Tally; 2]| -> Vec<_> {
            let both = |&metric: &Metric| {
                Some((
                    metric,
                    metric.estimate(before, &runs[0])?,
                    metric.estimate(after, &runs[1])?,
                ))
            };
            metrics.iter().filter_map(both).collect()
        };
        let tests = pairs.values().chain([&totals]).map(|pair| estimates(pair).len()).sum();
        let (z, op) = (estimate::standard_errors(tests), runs[0].sampling.main_op());
        let row = |owner, pair: &[Tally; 2]| Row {
            owner,
            samples: pair.each_ref().map(|tally| tally.counts(|done, _| done == op).samples),
            may_be_in_other: pair
                .iter()
                .zip(&profiles)
                .any(|(tally, profile)| tally.is_empty() && !profile.other.is_empty()),
            changes: estimates(pair)
                .into_iter()
                .map(|estimates| Change::new(estimates, z, min_effect))
                .collect(),
        };
        let mut rows: Vec<_> =
            pairs.into_iter().map(|(owner, pair)| row(Some(owner), &pair)).collect();
        rows.sort_by_cached_key(|row| {
            (Reverse((row.verdict(), row.samples[0].max(row.samples[1]))), row.owner.clone())
        });
        let total = row(None, &totals);
        let ignores_stores =
            op == Op::Load && totals.iter().any(|total| total.accesses(Op::Store) > 0);
        Ok(Self { runs, by: by.into(), min_effect, ignores_stores, total, rows })
    }

    /// The total, then the rows.
    pub fn all(&self) -> impl Iterator<Item = &Row> + Clone {
        std::iter::once(&self.total).chain(&self.rows)
    }

    pub fn regressions(&self) -> usize {
        self.all().filter(|row| row.verdict() == Verdict::Regression).count()
    }
}

impl Change {
    fn new((metric, before, after): (Metric, Estimate, Estimate), z: f64, min_effect: f64) -> Self {
        let interval @ [low, high] = before.interval(after, z);
        let (before, after) = (before.value(), after.value());
        let verdict = if !(low > 0.0 || high < 0.0) {
            Verdict::WithinNoise
        } else if !metric.is_cost() || (after - before).abs() < min_effect * before {
            Verdict::Changed
        } else if after > before {
            Verdict::Regression
        } else {
            Verdict::Improvement
        };
        Self { metric, before, after, interval, verdict }
    }
}

/// An owner without the numbers and ids that differ from run to run.
fn name(owner: &Owner, by: &[Key]) -> Owner {
    let owner = owner.under(by);
    let pod = owner.pod.map(|pod| Pod {
        // A container keeps its name when its pod is replaced.
        name: Some(if by.contains(&Key::Pod) { pod.name().into() } else { "*".into() }),
        namespace: pod.namespace.clone(),
        uid: String::new(),
    });
    let container = owner.container.map(|container| Container {
        name: Some(container.name().into()),
        id: None,
        is_unit: false,
    });
    Owner {
        process: owner.process.map(|process| Process { pid: 0, started: 0, ..process }),
        tid: None,
        site: owner.site.map(|site| {
            // A rebuilt program is often in another folder.
            let symbol = |symbol: Symbol| Symbol {
                binary: symbol.binary.map(|path| file_name(&path).into()),
                ..symbol
            };
            let site = Rc::unwrap_or_clone(site);
            Rc::new(Site {
                symbol: site.symbol.map(symbol),
                line: site.line.map(|line| Frame {
                    function: symbol(line.function),
                    source: line.source.map(|(file, line)| (file_name(&file).into(), line)),
                }),
                region: site.region.map(|region| Region { extent: None, ..region }),
                object: site.object.map(symbol),
                stack: None,
            })
        }),
        container: container.map(Rc::new),
        pod: pod.map(Rc::new),
        ..owner
    }
}

fn check_comparable([before, after]: &[Run; 2]) -> Result<()> {
    let (first, second) = (&before.sampling, &after.sampling);
    let (why, remedy) = if first.source != second.source {
        (
            "each source sees other accesses and names their levels in its own way",
            "Take both with the same --source.",
        )
    } else if first.threshold() != second.threshold() && first.main_op() != Op::Store {
        (
            "a threshold leaves out the fast loads, which changes every share and mean",
            "Take both with the same --ldlat: perf's default is 30, and memsrc's is 3.",
        )
    } else if first.l3_miss_only != second.l3_miss_only {
        (
            "--l3missonly leaves out most accesses, which changes every share",
            "Take both with it, or both without.",
        )
    } else if first.main_op() == Op::Event || second.main_op() == Op::Event {
        (
            "events without a data source have no levels",
            "Compare their counts with `memsrc report`.",
        )
    } else if first.main_op() != second.main_op() {
        ("one is of loads and the other of stores", "Give -t store, or take both with the same -t.")
    } else {
        return Ok(());
    };
    let describe =
        |run: &Run| format!("{} ({})", run.file.as_deref().unwrap_or_default(), run.sampling);
    Err(Kind::Failed
        .because(format!("cannot compare {} with {}: {why}", describe(before), describe(after)))
        .remedy(remedy))
}
