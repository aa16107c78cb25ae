//! `memsrc doctor`: checks each requirement, then really starts each source.

use std::process::ExitCode;

use indexmap::IndexMap;
use serde::Serialize;

use super::{
    TextOrJson,
    options::Choice,
    output::Output,
    self_test::{self, SelfTest},
};
use crate::{
    diagnosis,
    error::{Error, Kind, Result},
    host::Host,
    names::Cgroups,
    pmu::{Pmu, catalog},
    profile::{Key, Profile, Run, Source},
    sampler::{Options, Sampler, memory_sampling},
    text, views,
};

const LABEL_WIDTH: usize = 22;

#[derive(clap::Args)]
pub struct Args {
    /// Also make loads whose level is known, and check what is reported; takes ten seconds
    #[arg(long)]
    self_test: bool,
    /// How to write the findings
    #[arg(long, default_value = "table", ignore_case = true, value_parser = Choice::<TextOrJson>::new())]
    format: TextOrJson,
}

#[derive(Serialize)]
struct Diagnosis {
    machine: String,
    checks: Vec<Check>,
    /// What `memsrc top` would use.
    source: Option<Source>,
    /// The names that `-e` takes here, with their meanings.
    events: IndexMap<&'static str, &'static str>,
    self_test: Option<SelfTest>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
    remedy: Option<String>,
}

impl Check {
    fn new(name: &'static str, outcome: Result<String>) -> Self {
        match outcome {
            Ok(detail) => Self { name, ok: true, detail, remedy: None },
            Err(Error { cause, remedy, .. }) => Self { name, ok: false, detail: cause, remedy },
        }
    }
}

/// Exits as `memsrc top` would.
pub async fn run(host: &Host, args: &Args) -> Result<ExitCode> {
    let mut checks: Vec<_> =
        diagnosis::REQUIREMENTS.iter().map(|(name, check)| Check::new(name, check(host))).collect();
    let pids = if host.in_host_pid_namespace() {
        Ok("memsrc sees the host's PIDs".into())
    } else {
        Err(diagnosis::foreign_pid_namespace())
    };
    checks.push(Check::new("pid namespace", pids));
    checks.push(Check::new("cgroups", cgroups(host)));

    let options = |source| Options { source, keys: vec![Key::Comm], ..Options::default() };
    let start = |source| Sampler::start(host, &options(Some(source)));
    let (memory, counters) = (memory_sampling(host).and_then(start), start(Source::Counters));
    let testable = memory.is_ok() || counters.is_ok();
    let trials = [
        ("memory sampling", memory.and_then(|sampler| sampler.run())),
        ("counters", counters.and_then(exercise)),
        ("page faults", start(Source::Faults).and_then(|sampler| sampler.run())),
    ];
    for (name, trial) in &trials {
        let mut check = Check::new(name, trial.as_ref().map(abilities).map_err(Error::clone));
        // A remedy is given once, at the first check that needs it.
        if checks.iter().any(|earlier| earlier.detail == check.detail) {
            check.remedy = None;
        }
        checks.push(check);
    }
    let auto = Sampler::start(host, &Options { keys: vec![Key::Pid], ..options(None) })
        .map(|sampler| sampler.sampling().source);
    let source = auto.as_ref().ok().copied();
    let known = catalog::of(host.processor().signature()).into_iter().chain(catalog::GENERIC);
    let events = known
        .filter(|_| Pmu::core(host).is_some())
        .map(|known| (known.name, known.meaning))
        .collect();
    let self_test =
        if args.self_test && testable { Some(self_test::run(host).await?) } else { None };
    let diagnosis = Diagnosis { machine: machine(host)?, checks, source, events, self_test };

    let width = Output::Stdout.width();
    Output::Stdout.write(|out| match args.format {
        TextOrJson::Json => views::write_json_line(&diagnosis, out),
        TextOrJson::Table => write_text(&diagnosis, width, out),
    })?;
    match &diagnosis.self_test {
        None if args.self_test && auto.is_ok() => return Err(self_test::nothing_to_test()),
        Some(test) if !test.passed() => return Ok(ExitCode::FAILURE),
        _ => {}
    }
    Ok(auto.map_or_else(|error| ExitCode::from(error.kind as u8), |_| ExitCode::SUCCESS))
}

/// A guest's counters may open and then count nothing, so they get something to count.
fn exercise(mut sampler: Sampler) -> Result<Run> {
    std::hint::black_box(vec![1_u8; 1 << 24].iter().step_by(64).fold(0_u8, |sum, byte| sum ^ byte));
    sampler.drain(&mut Profile::default())?;
    if sampler.is_mute() { Err(diagnosis::mute_counters()) } else { sampler.run() }
}

fn cgroups(host: &Host) -> Result<String> {
    let cgroups = Cgroups::read(host, &host.path(""))?;
    let unnamed = cgroups.live().filter(|cgroup| !cgroup.names.borrow().are_complete()).count();
    if !cgroups.sees_all() {
        Err(Kind::Unsupported
            .because("only a part of the cgroup tree is mounted")
            .remedy("Mount the host's /sys/fs/cgroup."))
    } else if unnamed > 0 {
        Err(Kind::Unsupported
            .because(format!("{unnamed} cgroups of containers or pods have an id but no name"))
            .remedy("Names need read access to the runtime's files: be root, and in a container give --host-root."))
    } else {
        Ok(format!(
            "{} in the unified tree, and every container has its name",
            cgroups.live().count()
        ))
    }
}

fn machine(host: &Host) -> Result<String> {
    let processor = host.processor();
    Ok(format!(
        "{}{}, {}, {} NUMA node{}, Linux {}",
        processor.name().unwrap_or(std::env::consts::ARCH),
        if processor.is_virtual() { " (virtual)" } else { "" },
        host.online_cpus()?.phrase(),
        host.node_count(),
        if host.node_count() == 1 { "" } else { "s" },
        host.kernel_release().unwrap_or_default(),
    ))
}

/// What a source that started can report, and what it cannot.
fn abilities(run: &Run) -> String {
    let sampling = run.sampling.to_string();
    if run.sampling.source == Source::Faults {
        return format!("{sampling}: first touches of pages, not cache misses");
    }
    if run.sampling.source == Source::Counters {
        let what = if run.sampling.events.is_empty() {
            "the levels of the loads that miss L1"
        } else {
            "the kernel's generic cache events"
        };
        return [format!("{sampling}: {what}, without latency or addresses.")]
            .iter()
            .chain(&run.notes)
            .cloned()
            .collect::<Vec<_>>()
            .join(" ");
    }
    let reported = run.sampling.reported;
    let facts = [
        (true, "levels"),
        (true, "load latency"),
        (reported.hitm, "HITM"),
        (reported.peer, "peer snoops"),
        (reported.tlb, "TLB misses"),
        (reported.locked, "locked accesses"),
        (reported.cxl, "CXL apart from DRAM"),
    ];
    let list = |wanted| {
        facts
            .iter()
            .filter(|(has, _)| *has == wanted)
            .map(|(_, fact)| *fact)
            .collect::<Vec<_>>()
            .join(", ")
    };
    let lacking = Some(list(false))
        .filter(|list| !list.is_empty())
        .map(|list| format!("It cannot report {list}."));
    let sentences = std::iter::once(format!("{sampling}: {}.", list(true)))
        .chain(lacking)
        .chain(run.notes.clone());
    sentences.collect::<Vec<_>>().join(" ")
}

fn write_text(
    diagnosis: &Diagnosis,
    width: usize,
    out: &mut dyn std::io::Write,
) -> std::io::Result<()> {
    writeln!(out, "{}\n", text::harmless(&diagnosis.machine))?;
    for check in &diagnosis.checks {
        let label = format!("{:<5}{}", if check.ok { "ok" } else { "NO" }, check.name);
        let texts = std::iter::once(check.detail.as_str())
            .chain(check.remedy.iter().flat_map(|remedy| remedy.lines()));
        for (label, text) in std::iter::once(label.as_str()).chain(std::iter::repeat("")).zip(texts)
        {
            writeln!(
                out,
                "{}",
                text::wrap(
                    &format!("{label:LABEL_WIDTH$}{}", text::harmless(text)),
                    width,
                    LABEL_WIDTH
                )
            )?;
        }
    }
    if !diagnosis.events.is_empty() {
        writeln!(out, "\nEvents for -e:")?;
        let widest = diagnosis.events.keys().map(|name| name.len()).max().unwrap_or(0);
        diagnosis
            .events
            .iter()
            .try_for_each(|(name, meaning)| writeln!(out, "  {name:widest$}  {meaning}"))?;
    }
    if let Some(test) = &diagnosis.self_test {
        writeln!(
            out,
            "\nSelf-test of memsrc {}, {}\n{}",
            env!("CARGO_PKG_VERSION"),
            test.sampling,
            test.table(width).join("\n")
        )?;
        writeln!(
            out,
            "{}",
            if test.passed() {
                "PASSED"
            } else {
                "FAILED. Please paste all of this into a bug report."
            }
        )?;
    }
    match diagnosis.source {
        Some(Source::Faults) => writeln!(out, "\n`memsrc top` will count page faults here."),
        Some(source) => writeln!(out, "\n`memsrc top` will sample with {}.", source.title()),
        None => writeln!(out, "\n`memsrc top` cannot run with its defaults until this is fixed."),
    }
}
