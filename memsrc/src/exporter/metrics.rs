//! The metrics, in Prometheus' text format. docs/serve.md lists them.

use std::{
    fmt,
    io::{self, BufWriter, Write},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use memsrc_common::{Level, Op, sample::waits};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text::encode_registry},
    metrics::MetricType,
    registry::Registry,
};

use super::series::{BOUNDS, Histograms, Labels, Retention, Store, Sums};
use crate::profile::{Cgroup, Lost, Profile, Rate, Sampling, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Plain,
    Gzip,
}

/// What the sampler says of itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Status {
    pub not_memory: u64,
    pub lost: Lost,
    /// The CPUs whose events ran since the reading before.
    pub running_cpus: usize,
    pub own_cpu: Duration,
}

#[derive(Debug)]
struct State {
    sampling: Sampling,
    status: Status,
    store: Store,
    updated: Instant,
}

#[derive(Clone, Debug)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Metrics {
    state: Shared,
    registry: Registry,
}

impl Metrics {
    pub fn new(sampling: Sampling, retention: Retention) -> Self {
        let state = State {
            sampling,
            status: Status::default(),
            store: Store::new(retention),
            updated: Instant::now(),
        };
        let state = Shared(Arc::new(Mutex::new(state)));
        let mut registry = Registry::default();
        registry.register_collector(Box::new(state.clone()));
        Self { state, registry }
    }

    /// `alive` finds a cgroup by its id while it exists.
    pub fn update<'a>(
        &self,
        samples: &Profile,
        mut status: Status,
        now: Instant,
        alive: impl Fn(u64) -> Option<&'a Cgroup>,
    ) {
        let state = &mut *self.state.lock();
        state.store.add(samples, now);
        state.store.see(now, |id| Labels::of(alive(id)?));
        state.updated = now;
        // An estimate may shrink, and a counter must not.
        status.lost.skipped = status.lost.skipped.max(state.status.lost.skipped);
        status.lost.time_off = status.lost.time_off.max(state.status.lost.time_off);
        state.status = status;
    }

    /// Compresses as it goes, since the plain text of a large machine takes many megabytes.
    pub fn render(&self, encoding: Encoding) -> io::Result<Bytes> {
        fn write<W: Write>(registry: &Registry, out: W) -> io::Result<W> {
            let mut text = Text(BufWriter::with_capacity(1 << 16, out));
            encode_registry(&mut text, registry).map_err(io::Error::other)?;
            Ok(text.0.into_inner()?)
        }
        Ok(Bytes::from(match encoding {
            Encoding::Plain => write(&self.registry, Vec::new())?,
            Encoding::Gzip => {
                write(&self.registry, GzEncoder::new(Vec::new(), Compression::new(2)))?.finish()?
            }
        }))
    }
}

struct Text<W>(W);

impl<W: Write> fmt::Write for Text<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.write_all(text.as_bytes()).map_err(|_| fmt::Error)
    }
}

type Pairs<'a> = Vec<(&'a str, &'a str)>;

fn pairs<'a>(labels: &'a Labels, more: &[(&'a str, &'a str)]) -> Pairs<'a> {
    labels
        .0
        .iter()
        .map(|(name, value)| (*name, value.as_str()))
        .chain(more.iter().copied())
        .collect()
}

/// A counter if its name says so, else a gauge. The library would leave `_total` out of the
/// description, as the newer format wants and `promtool` does not; so values are written as gauges'.
fn family<'a>(
    out: &mut DescriptorEncoder<'_>,
    (name, help): (&str, &str),
    values: impl IntoIterator<Item = (Pairs<'a>, f64)>,
) -> fmt::Result {
    let mut values = values.into_iter().peekable();
    if values.peek().is_none() {
        return Ok(());
    }
    let kind = if name.ends_with("_total") { MetricType::Counter } else { MetricType::Gauge };
    let mut out = out.encode_descriptor(name, help, None, kind)?;
    values.try_for_each(|(labels, value)| {
        if labels.is_empty() {
            out.encode_gauge(&value)
        } else {
            out.encode_family(&labels)?.encode_gauge(&value)
        }
    })
}

impl Collector for Shared {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let state = &mut *self.lock();
        state.store.begin_scrape(state.updated);
        state.about_itself(&mut out)?;
        state.losses(&mut out)?;
        if state.sampling.source == Source::Faults {
            let faults = state.by_level(
                |op, level| (op == Op::Fault).then(|| vec![("level", level.name())]),
                |sums| sums.accesses,
            );
            return family(
                &mut out,
                ("memsrc_faults_total", "Page faults, by where the page was."),
                faults,
            );
        }
        if state.sampling.main_op() == Op::Event {
            let events = state.by_level(
                |op, index| Some(vec![("event", state.sampling.event(op, index)?)]),
                |sums| sums.accesses,
            );
            return family(
                &mut out,
                ("memsrc_events_total", "Estimated counts of events without a data source."),
                events,
            );
        }
        state.accesses(&mut out)?;
        if state.sampling.source == Source::Counters { Ok(()) } else { state.latency(&mut out) }
    }
}

impl State {
    fn about_itself(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let rate = self.sampling.rate.map(|rate| match rate {
            Rate::Frequency(hertz) => ("frequency_hz", hertz.to_string()),
            Rate::Period(period) => ("period", period.to_string()),
        });
        let (source, ldlat) =
            (self.sampling.source.to_string(), self.sampling.ldlat.map(|ldlat| ldlat.to_string()));
        let info = [("source", source.as_str()), ("version", env!("CARGO_PKG_VERSION"))];
        let info = info
            .into_iter()
            .chain(rate.as_ref().map(|(name, value)| (*name, value.as_str())))
            .chain(ldlat.as_deref().map(|ldlat| ("ldlat", ldlat)))
            .collect();
        family(out, ("memsrc_info", "The source and how it is sampled."), [(info, 1.0)])?;
        let figures = [
            (
                "memsrc_cpu_seconds_total",
                "CPU time of memsrc's process.",
                self.status.own_cpu.as_secs_f64(),
            ),
            (
                "memsrc_sampled_cpus",
                "CPUs whose events are running.",
                self.status.running_cpus as f64,
            ),
            (
                "memsrc_cgroups",
                "Cgroups that have series of their own.",
                (self.store.cgroups.len() - 1) as f64,
            ),
        ];
        figures
            .into_iter()
            .try_for_each(|(name, help, value)| family(out, (name, help), [(Vec::new(), value)]))
    }

    fn losses(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let (lost, store) = (self.status.lost, &self.store);
        let by_reason = |reasons: [(&'static str, Option<u128>); 2]| {
            reasons
                .into_iter()
                .filter_map(|(reason, samples)| Some((vec![("reason", reason)], samples? as f64)))
        };
        let reasons =
            [("skipped", lost.skipped.map(Into::into)), ("dropped", Some(lost.dropped.into()))];
        family(
            out,
            ("memsrc_lost_samples_total", "Samples that never reached the program."),
            by_reason(reasons),
        )?;
        let reasons = [("tables_full", Some(store.overflowed)), ("no_series", Some(store.folded))];
        family(
            out,
            ("memsrc_unattributed_samples_total", "Samples that count for the cgroup named other."),
            by_reason(reasons),
        )?;
        let figures = [
            (
                "memsrc_throttles_total",
                "Times that the kernel paused an event for sampling too fast.",
                lost.throttled as f64,
            ),
            (
                "memsrc_trace_gaps_total",
                "Times that Arm SPE's buffer was full or its samples collided.",
                (lost.truncated + lost.collisions) as f64,
            ),
            (
                "memsrc_event_seconds_total",
                "Time for which events were enabled, added up over them.",
                lost.time_enabled.as_secs_f64(),
            ),
            (
                "memsrc_multiplexed_seconds_total",
                "The part of that time in which they were off the PMU.",
                lost.time_off.as_secs_f64(),
            ),
            (
                "memsrc_not_memory_samples_total",
                "Sampled operations that touched no memory.",
                self.status.not_memory as f64,
            ),
        ];
        figures
            .into_iter()
            .try_for_each(|(name, help, value)| family(out, (name, help), [(Vec::new(), value)]))
    }

    /// A figure for each cgroup, operation and level that `labels` has labels for.
    fn by_level<'a>(
        &'a self,
        labels: impl Fn(Op, Level) -> Option<Pairs<'a>> + Copy,
        figure: fn(&Sums) -> u128,
    ) -> impl Iterator<Item = (Pairs<'a>, f64)> {
        self.store.cgroups.iter().flat_map(move |(cgroup, series)| {
            series.levels.iter().filter_map(move |((op, level), sums)| {
                Some((pairs(cgroup, &labels(*op, *level)?), figure(sums) as f64))
            })
        })
    }

    fn accesses(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let all = |op: Op, level: Level| Some(vec![("op", op.name()), ("level", level.name())]);
        let waiting = |op: Op, level: Level| {
            (waits(op, level) && self.sampling.has_latency())
                .then(|| vec![("op", op.name()), ("level", level.name())])
        };
        family(
            out,
            ("memsrc_samples_total", "Sampled memory operations."),
            self.by_level(all, |sums| sums.samples),
        )?;
        family(
            out,
            ("memsrc_accesses_total", "The sum of their periods."),
            self.by_level(all, |sums| sums.accesses),
        )?;
        let wait =
            ("memsrc_wait_cycles_total", "Period times latency, over the loads that missed L1.");
        family(out, wait, self.by_level(waiting, |sums| sums.wait))?;

        let mut flag = |reported: bool, description, figure: fn(&Sums) -> u128| {
            let sampled = self
                .store
                .cgroups
                .iter()
                .filter(|(_, series)| reported && !series.levels.is_empty());
            let sums = sampled.map(|(cgroup, series)| {
                (
                    pairs(cgroup, &[]),
                    series.levels.iter().map(|(_, sums)| figure(sums)).sum::<u128>() as f64,
                )
            });
            family(out, description, sums)
        };
        let reported = self.sampling.reported;
        flag(
            reported.hitm,
            ("memsrc_hitm_samples_total", "Samples whose line another core held modified."),
            |sums| sums.hitm,
        )?;
        flag(
            reported.peer,
            ("memsrc_peer_samples_total", "Samples whose line a peer cache sent."),
            |sums| sums.peer,
        )?;
        flag(
            reported.tlb,
            ("memsrc_tlb_miss_samples_total", "Samples that missed every TLB."),
            |sums| sums.tlb_miss,
        )?;
        flag(
            reported.locked,
            ("memsrc_locked_samples_total", "Samples of atomic instructions."),
            |sums| sums.locked,
        )
    }

    fn latency(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let help = "Latency of the sampled loads that report one.";
        let mut out =
            out.encode_descriptor("memsrc_load_latency_cycles", help, None, MetricType::Histogram)?;
        histograms(&mut out, &Labels::default(), &self.store.histograms)?;
        self.store
            .cgroups
            .iter()
            .try_for_each(|(cgroup, series)| histograms(&mut out, cgroup, &series.histograms))
    }
}

fn histograms(
    out: &mut MetricEncoder<'_>,
    labels: &Labels,
    histograms: &Histograms,
) -> fmt::Result {
    histograms.0.iter().try_for_each(|(level, histogram)| {
        let bounds = BOUNDS.iter().map(|&bound| bound as f64).chain([f64::INFINITY]);
        let buckets: Vec<_> = bounds.zip(histogram.buckets).collect();
        let (labels, count) =
            (pairs(labels, &[("level", level.name())]), histogram.buckets.iter().sum());
        out.encode_family(&labels)?.encode_histogram::<NoLabelSet>(
            histogram.sum as f64,
            count,
            &buckets,
            None,
        )
    })
}
