//! The sentences above a table: how the samples were taken, how many there are, what was lost.

use memsrc_common::{Level, Op};

use crate::{
    number::{count, count_of, percent},
    profile::{Lost, Machine, Mode, Report, Run, Selector, Source, Tally},
    text::{explain, harmless},
};

/// The file that the samples were read from, and the machine that they were taken on.
pub fn file(run: &Run) -> Option<String> {
    let Machine { host, cpu, kernel, .. } = &*run.machine;
    let parts =
        [host.clone(), cpu.clone(), kernel.as_ref().map(|kernel| format!("Linux {kernel}"))];
    let machine = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let from = if machine.is_empty() { "" } else { ", from " };
    Some(harmless(&format!("{}{from}{machine}", run.file.as_ref()?)).into_owned())
}

/// The source, the duration and the scope.
pub fn source(run: &Run) -> String {
    let duration = run.seconds().map(|seconds| format!("{seconds:.2} s"));
    let parts = [Some(run.sampling.to_string()), duration, Some(scope(run))];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

pub fn scope(run: &Run) -> String {
    let scope = &run.scope;
    let pids: Vec<_> = scope.pids.iter().map(u32::to_string).collect();
    let describe = |selector: &Selector| match selector {
        Selector::Cgroup(path) => format!("cgroup {}", harmless(path)),
        Selector::Container(name) => format!("container {}", harmless(name)),
        Selector::Pod(name) => format!("pod {}", harmless(name)),
    };
    let cgroups: Vec<_> = scope.cgroups.iter().map(describe).collect();
    let parts = [
        (!cgroups.is_empty()).then(|| cgroups.join(" or ")),
        scope.command.as_ref().map(|command| format!("{} and its descendants", harmless(command))),
        (!pids.is_empty()).then(|| format!("PID {}", pids.join(", "))),
        scope.cpus.as_ref().map(crate::host::CpuList::phrase),
        (scope.mode == Mode::User).then(|| "user space only".into()),
        (scope.mode == Mode::Kernel).then(|| "kernel only".into()),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    let everything = if run.recorded { "all that perf recorded" } else { "whole machine" };
    if parts.is_empty() { everything.into() } else { parts.join(", ") }
}

/// The share of the accesses of `op` whose level was not reported.
pub fn unknown_percent(total: &Tally, op: Op) -> String {
    percent(total.share_at(op, |level| level == Level::Unknown).or(Some(0.0)))
}

pub fn samples(report: &Report) -> String {
    let scaled = report.run.sampling.source == Source::Faults && !report.run.sampling.is_exact();
    let adjective = if scaled { "sampled " } else { "" };
    let of_op = |&op: &Op| {
        let samples = report.total.counts(|done, _| done == op).samples;
        (samples > 0).then(|| count_of(samples, &format!("{adjective}{}", op.name())))
    };
    let kinds: Vec<_> = Op::ALL.iter().filter_map(of_op).collect();
    let kinds = kinds.join(", ");
    let not_memory = match report.run.not_memory {
        0 => String::new(),
        samples => format!("; {} more did not touch memory", count(samples)),
    };
    if report.total.is_empty() || report.run.sampling.main_op() == Op::Event {
        return format!(
            "{}{not_memory}",
            if kinds.is_empty() { "none".into() } else { count(report.total.samples()) }
        );
    }
    format!(
        "{kinds}; {}% of unknown level{not_memory}",
        unknown_percent(&report.total, report.run.sampling.main_op())
    )
}

/// Every run of SPE has some.
const SMALLEST_SHOWN_PAUSE: f64 = 0.001;

/// Each kind of loss that occurred.
pub fn losses(lost: &Lost) -> Vec<String> {
    let skipped = lost.skipped.unwrap_or(0);
    let losses = [
        (skipped > 0).then(|| format!("about {} skipped", count_of(skipped, "sample"))),
        (lost.dropped > 0).then(|| format!("{} dropped by the hardware", count(lost.dropped))),
        (lost.truncated > 0).then(|| {
            format!("SPE's buffer was full {} (raise -c)", count_of(lost.truncated, "time"))
        }),
        (lost.collisions > 0).then(|| {
            format!(
                "SPE's samples collided {} or more (raise -c)",
                count_of(lost.collisions, "time")
            )
        }),
        (lost.paused >= SMALLEST_SHOWN_PAUSE).then(|| {
            format!("SPE was stopped {}% of the time, to be read", percent(Some(lost.paused)))
        }),
        (lost.throttled > 0)
            .then(|| format!("throttled {} (lower the rate)", count_of(lost.throttled, "time"))),
        (lost.overrun > 0)
            .then(|| format!("{} found a ring buffer full", count_of(lost.overrun, "record"))),
        lost.multiplexed.filter(|&share| share > 0.0).map(|share| {
            format!(
                "events had to take turns on the PMU and were off {}% of the time",
                percent(Some(share))
            )
        }),
    ];
    losses.into_iter().flatten().collect()
}

pub fn lost(run: &Run) -> String {
    let losses = losses(&run.lost);
    match (losses.is_empty(), run.lost.skipped) {
        (true, _) if run.recorded => "nothing that perf noted".into(),
        (false, _) if run.recorded => losses.join("; "),
        (true, Some(_)) => "nothing".into(),
        (true, None) => {
            "nothing seen; skipped samples n/a, since counting them takes a fixed period (-c)"
                .into()
        }
        (false, Some(_)) => losses.join("; "),
        (false, None) => losses.join("; ") + "; skipped samples n/a",
    }
}

pub fn fallback(report: &Report) -> Option<String> {
    let reason = report.run.fallback.as_ref()?;
    let instead = report.run.sampling.source.title().to_uppercase();
    Some(format!("NO MEMORY SAMPLING HERE, so these are {instead}: {}", explain(reason)))
}

pub fn notes(report: &Report) -> Vec<String> {
    let sampling = &report.run.sampling;
    let counts_levels = sampling.source == Source::Counters && sampling.main_op() == Op::Load;
    let filtered = [
        (sampling.threshold().is_some(), "Shares are of the slow loads alone, not of all loads."),
        (
            sampling.l3_miss_only,
            "Shares are of the accesses that missed L3 alone, and periods do not estimate their number.",
        ),
        (
            counts_levels,
            "Shares are of the loads that missed L1. Counters give no latency, and their code is a few instructions late.",
        ),
    ];
    let filtered = filtered.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note.into());
    let overflowed = (report.overflowed > 0).then(|| {
        let samples = count_of(report.overflowed, "sample");
        format!("The kernel's tables were full for {samples}, which count as (other).")
    });
    let of_run = report.run.notes.iter().map(|note| harmless(note).into_owned());
    // A saved report has the others among its own.
    let notes: indexmap::IndexSet<_> = of_run.chain(filtered).chain(overflowed).collect();
    notes.into_iter().collect()
}

/// What someone who gets the report as data must still be told.
pub fn caveats(report: &Report) -> Vec<String> {
    let losses = losses(&report.run.lost);
    let losses = (!losses.is_empty()).then(|| format!("Lost: {}.", losses.join("; ")));
    fallback(report).into_iter().chain(losses).chain(notes(report)).collect()
}
