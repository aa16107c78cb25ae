//! `memsrc doctor --self-test`: makes loads whose level is known, and sees what is reported.

use std::{
    hint::black_box,
    sync::atomic::{AtomicU64, Ordering},
    thread,
    time::{Duration, Instant},
};

use memsrc_common::{Level, Op};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::Serialize;

use crate::{
    error::{Context, Error, Kind, Result},
    host::Host,
    number,
    profile::{Key, Mode, Profile, Sampling, Scope, Source, Tally},
    sampler::{Options, Sampler},
    views::grid::{self, Content, Filled, Need},
};

const PHASE: Duration = Duration::from_millis(1500);
const LARGEST_BUFFER: usize = 1 << 30;
const FEWEST_SAMPLES: u64 = 50;
const LINE_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Fail,
    NoSamples,
    /// This source or machine cannot show it.
    NotApplicable,
}

#[derive(Serialize)]
pub struct Outcome {
    pub test: String,
    pub expected: &'static str,
    pub observed: String,
    pub samples: u64,
    pub verdict: Verdict,
}

#[derive(Serialize)]
pub struct SelfTest {
    pub sampling: String,
    pub outcomes: Vec<Outcome>,
}

impl SelfTest {
    pub fn table(&self, width: usize) -> Vec<String> {
        let column = |title, content, cell: &dyn Fn(&Outcome) -> String| {
            Filled::new(title, content, Need::Essential, self.outcomes.iter().map(cell))
        };
        let verdict = |outcome: &Outcome| match outcome.verdict {
            Verdict::Pass => "ok".into(),
            Verdict::Fail => "WRONG".into(),
            Verdict::NoSamples => "TOO FEW SAMPLES".into(),
            Verdict::NotApplicable => number::NOT_AVAILABLE.into(),
        };
        let columns = [
            column("TEST", Content::Text, &|outcome| outcome.test.clone()),
            column("EXPECTED", Content::Text, &|outcome| outcome.expected.into()),
            column("OBSERVED", Content::Text, &|outcome| outcome.observed.clone()),
            column("SAMPLES", Content::Figure, &|outcome| number::count(outcome.samples)),
            column("VERDICT", Content::Text, &verdict),
        ];
        grid::lines(&columns, width)
    }

    pub fn passed(&self) -> bool {
        self.outcomes
            .iter()
            .all(|outcome| matches!(outcome.verdict, Verdict::Pass | Verdict::NotApplicable))
    }
}

#[derive(Clone, Copy)]
enum Phase {
    /// Through a buffer of this size, which this level should serve.
    Chase(usize, Level),
    /// Between these CPUs.
    Bounce([usize; 2]),
}

pub async fn run(host: &Host) -> Result<SelfTest> {
    let scope = Scope { pids: vec![std::process::id()], mode: Mode::User, ..Scope::default() };
    let options = Options { keys: vec![Key::Comm], scope, ..Options::default() };
    let mut sampler = Sampler::start(host, &options)?;
    if sampler.sampling().main_op() != Op::Load {
        return Err(nothing_to_test());
    }
    let (phases, mut profile) = (phases(host)?, Profile::default());
    let (finished, mut is_finished) = tokio::sync::oneshot::channel();
    let work = phases.clone();
    thread::spawn(move || {
        work.into_iter().enumerate().for_each(|(index, phase)| phase.run(&thread_name(index)));
        finished.send(())
    });
    loop {
        tokio::select! {
            _ = &mut is_finished => break,
            worked = sampler.work(&mut profile) => worked?,
        }
    }
    let (run, _) = sampler.stop(&mut profile)?;
    let outcome = |(index, phase): (usize, Phase)| {
        let mut tally = Tally::default();
        let own = profile.owners.iter().filter(|(owner, _)| {
            owner.name().is_some_and(|name| name.text() == thread_name(index))
        });
        own.for_each(|(_, own)| tally.merge(own));
        phase.judge(&tally, &run.sampling)
    };
    Ok(SelfTest {
        sampling: run.sampling.to_string(),
        outcomes: phases.into_iter().enumerate().map(outcome).collect(),
    })
}

pub fn nothing_to_test() -> Error {
    Kind::Unsupported
        .because("there is nothing to test: page faults and generic counters have no cache levels")
        .remedy("Run it on a machine with memory sampling, or with counters that memsrc knows.")
}

fn thread_name(phase: usize) -> String {
    format!("self-test-{phase}")
}

fn phases(host: &Host) -> Result<Vec<Phase>> {
    let allowed = sched_getaffinity(None).cannot("find this process's CPUs")?;
    let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    let [l1, l2, l3] = [1, 2, 3].map(|level| host.cache_size(level));
    let Some((l1, l2)) = l1.zip(l2) else {
        return Err(Kind::Unsupported
            .because("the kernel does not give the sizes of the caches")
            .remedy("Mount sysfs at /sys."));
    };
    // Each fits its level with room to spare, and is several times the one before.
    let chases = [
        Some((l1 / 4, Level::L1)),
        Some((l2 / 2, Level::L2)),
        l3.map(|l3| ((l3 / 2).min(8 * l2), Level::L3)),
        Some(((8 * l3.unwrap_or(l2)).clamp(LARGEST_BUFFER / 8, LARGEST_BUFFER), Level::Dram)),
    ];
    let siblings = |cpu| {
        host.value::<crate::host::CpuList>(format!(
            "sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
        ))
        .unwrap_or_default()
    };
    let other_core = cpus
        .iter()
        .skip(1)
        .find(|&&cpu| u32::try_from(cpu).is_ok_and(|cpu| !siblings(cpus[0]).contains(cpu)));
    let chases = chases
        .into_iter()
        .flatten()
        .map(|(bytes, level)| Phase::Chase(1 << bytes.max(1).ilog2(), level));
    Ok(chases.chain(other_core.map(|&other| Phase::Bounce([cpus[0], other]))).collect())
}

impl Phase {
    /// Only the loop runs in threads of that `name`.
    fn run(self, name: &str) {
        let for_a_while = |cpu: Option<usize>, mut step: Box<dyn FnMut() + Send + '_>| {
            if let Some(cpu) = cpu {
                let mut set = CpuSet::new();
                set.set(cpu);
                _ = sched_setaffinity(None, &set);
            }
            let start = Instant::now();
            while start.elapsed() < PHASE {
                step();
            }
        };
        let named = || thread::Builder::new().name(name.into());
        match self {
            Self::Chase(bytes, _) => {
                let next = cycle(bytes);
                let mut at = 0;
                let step = Box::new(|| at = black_box((0..1 << 16).fold(at, |at, _| next[at])));
                thread::scope(|scope| {
                    drop(named().spawn_scoped(scope, || for_a_while(None, step)));
                });
            }
            Self::Bounce(cpus) => {
                let counter = AtomicU64::new(0);
                let step = || {
                    for _ in 0..1 << 12 {
                        // A plain load, which every processor samples.
                        counter.store(counter.load(Ordering::Relaxed) + 1, Ordering::SeqCst);
                    }
                };
                thread::scope(|scope| {
                    for cpu in cpus {
                        drop(named().spawn_scoped(scope, move || {
                            for_a_while(Some(cpu), Box::new(step));
                        }));
                    }
                });
            }
        }
    }

    fn judge(self, tally: &Tally, sampling: &Sampling) -> Outcome {
        let loads = tally.counts(|op, _| op == Op::Load);
        let share = |level| tally.share_at(Op::Load, |found| found == level).unwrap_or(0.0);
        let mut levels: Vec<_> =
            Level::ALL.iter().copied().filter(|&level| share(level) >= 0.01).collect();
        levels.sort_by(|&a, &b| share(b).total_cmp(&share(a)));
        let mut observed: Vec<_> = levels
            .iter()
            .take(3)
            .map(|&level| format!("{}% {}", number::percent(Some(share(level))), level.name()))
            .collect();
        let (test, expected, applies, holds) = match self {
            Self::Chase(bytes, level) => {
                let agrees = |found| {
                    found == level
                        || level == Level::Dram
                            && matches!(found, Level::RemoteDram | Level::L3Miss)
                        || level == Level::L2 && found == Level::L1Miss
                };
                let applies = level != Level::L1 || sampling.source != Source::Counters;
                (
                    format!("chase {}", number::bytes(bytes as u64)),
                    level.name(),
                    applies,
                    tally.share_at(Op::Load, agrees) > Some(0.5),
                )
            }
            Self::Bounce([first, second]) => {
                let contended = loads.hitm + loads.peer;
                observed.insert(0, format!("{contended} contended"));
                (
                    format!("bounce {first}↔{second}"),
                    "hitm or peer",
                    sampling.reports_contention(),
                    contended * 100 >= loads.samples,
                )
            }
        };
        let verdict = match (applies, holds) {
            (false, _) => Verdict::NotApplicable,
            _ if loads.samples < FEWEST_SAMPLES => Verdict::NoSamples,
            (_, true) => Verdict::Pass,
            (_, false) => Verdict::Fail,
        };
        Outcome { test, expected, observed: observed.join(", "), samples: loads.samples, verdict }
    }
}

/// Indices that lead through every line of `bytes`, a power of two, once, in an order that no prefetcher follows.
fn cycle(bytes: usize) -> Vec<usize> {
    const STRIDE: usize = LINE_BYTES / size_of::<usize>();
    let lines = (bytes / LINE_BYTES).max(1);
    let mut next = vec![0; lines * STRIDE];
    for line in 0..lines {
        // With these constants the sequence has full length for any power of two.
        next[line * STRIDE] =
            line.wrapping_mul(1_664_525).wrapping_add(1_013_904_223) % lines * STRIDE;
    }
    next
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::views::tests::{Batch, add, process, run};

    fn verdict(phase: Phase, source: Source, batches: &[Batch]) -> Verdict {
        let mut profile = Profile::default();
        add(&mut profile, process(1, "test"), batches);
        phase.judge(&profile.owners[0], &run(source).sampling).verdict
    }

    #[test]
    fn most_loads_must_have_the_expected_level() {
        let mostly_dram = [(80, Op::Load, Level::Dram, 200), (20, Op::Load, Level::L1, 0)];
        let chase = |level| Phase::Chase(1, level);
        assert_eq!(verdict(chase(Level::Dram), Source::Ibs, &mostly_dram), Verdict::Pass);
        assert_eq!(verdict(chase(Level::L3), Source::Ibs, &mostly_dram), Verdict::Fail);
        assert_eq!(verdict(chase(Level::L1), Source::Ibs, &mostly_dram[1..]), Verdict::NoSamples);
        assert_eq!(verdict(chase(Level::L1), Source::Counters, &[]), Verdict::NotApplicable);
        assert_eq!(verdict(Phase::Bounce([0, 1]), Source::Ibs, &mostly_dram), Verdict::Fail);
        assert_eq!(
            verdict(Phase::Bounce([0, 1]), Source::Ibs, &[(99, Op::Load, Level::PeerCache, 90)]),
            Verdict::Pass
        );
    }

    #[test]
    fn a_cycle_visits_every_line() {
        let next = cycle(8192);
        assert_eq!(
            std::iter::successors(Some(next[0]), |&at| (at != 0).then(|| next[at])).count(),
            128
        );
    }
}
