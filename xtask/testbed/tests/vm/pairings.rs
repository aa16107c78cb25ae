//! Each command with each source, scope, key and format. All of them together would take hours,
//! so the runs are chosen to hold every pair. A pairing has its effect, or is refused with a reason.

use std::collections::HashSet;

use rustix::process::Signal;
use testbed::{
    cgroups::Tree,
    eventually,
    exporter::Exporter,
    memsrc::{self, text_of},
    pmu::{DRAM_LOAD, Model, NEOVERSE, Pmu, Record, inject},
    workload::Workload,
};

use crate::{containers::container, spe::Neoverse};

/// As Skylake and AMD's driver write it.
const HITM: u64 = 0x6880_0842;

struct Source {
    model: Model,
    options: &'static str,
    /// Of the records that it counts.
    word: u64,
}

const SOURCES: [Source; 9] = [
    Source { model: Model::Amd, options: "--source ibs", word: DRAM_LOAD.word },
    Source { model: Model::Skylake, options: "--source pebs", word: HITM },
    Source { model: Model::SapphireRapids, options: "-e cpu/mem-loads,ldlat=5/", word: HITM },
    Source { model: Model::Hybrid, options: "--source auto -c 1000", word: HITM },
    Source { model: Model::Power, options: "--source power -t load", word: HITM },
    Source { model: Model::Spe, options: "--source spe", word: NEOVERSE[2].word },
    Source { model: Model::Counters, options: "--source counters", word: 0x0843 },
    Source { model: Model::Counters, options: "-e cpu/event=0x41,umask=1/", word: 0x0141 },
    Source { model: Model::Amd, options: "--source faults", word: 0 },
];

/// Each with its column's title, and what shows it in a stack. The workload has no lines, and
/// its samples no global; every stack has symbols.
const KEYS: [(&str, &str, &str); 12] = [
    ("pid", "PID", "pid"),
    ("tid", "TID", "tid"),
    ("comm", "THREAD", "subject"),
    ("cgroup", "CGROUP", "kubepods"),
    ("container", "CONTAINER", "till"),
    ("pod", "POD", "shop"),
    ("cpu", "CPU", "cpu"),
    ("node", "NODE", "node"),
    ("symbol", "SYMBOL", ""),
    ("line", "LINE", ""),
    ("mapping", "MAPPING", "["),
    ("object", "OBJECT", ""),
];

const FORMATS: [&str; 6] = ["table", "json", "csv", "folded", "svg", "pprof"];

/// Each with whether it has the samples of `subject`, and those of `decoy`.
const SCOPES: [(&str, [bool; 2]); 9] = [
    ("", [true, true]),
    ("-p PID", [true, false]),
    ("--cgroup CGROUP", [true, false]),
    ("--container till", [true, false]),
    ("--pod checkout", [true, false]),
    ("-C 1", [false, true]),
    ("-U", [true, true]),
    ("-K", [false, false]),
    ("-- workload STEPS", [true, false]),
];

/// Two processes that keep making accesses, one of them in a pod.
struct Scene {
    processes: [Workload; 2],
    cgroup: String,
    steps: String,
}

impl Scene {
    fn new(tree: &Tree, source: &Source) -> Self {
        let record = Record { data_src: source.word, address: 0x1000_0008, ..DRAM_LOAD.record() };
        let work = format!("{} touch=4 sleep=25", inject(&[record; 4]));
        let cgroup = container(tree, "checkout", "till", '7');
        let setups = [format!("cgroup={cgroup} cpu=0 name=subject"), "cpu=1 name=decoy".into()];
        let steps = format!("{} sleep=50 repeat=8 [ {work} ]", setups[0]);
        let mut processes = setups
            .map(|setup| Workload::start(&format!("{setup} pause repeat=1000000 [ {work} ]")));
        for process in &mut processes {
            process.line();
            process.resume();
        }
        Self { processes, cgroup: tree.path("kubepods.slice"), steps }
    }

    fn stop(&self) {
        let [subject, decoy] = self.processes.each_ref().map(Workload::pid);
        testbed::sh(&format!("kill -STOP {subject} {decoy}"));
    }

    fn spell(&self, scope: &str) -> String {
        let pid = self.processes[0].pid().to_string();
        scope.replace("PID", &pid).replace("CGROUP", &self.cgroup).replace("STEPS", &self.steps)
    }
}

/// What memsrc wrote, unless it must refuse with `reason`, which it then does.
#[track_caller]
fn outcome(arguments: &str, reason: Option<&str>) -> Option<String> {
    let output = memsrc::command(arguments).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    match reason {
        Some(reason) => assert!(
            matches!(output.status.code(), Some(1..=3)) && message.contains(reason),
            "{arguments}: {message}"
        ),
        None => assert!(output.status.success(), "{arguments}: {message}"),
    }
    reason.is_none().then(|| text_of(&output.stdout))
}

#[track_caller]
fn assert_shows(arguments: &str, shown: &str, format: &str, key: usize, present: [bool; 2]) {
    let (name, title, in_a_stack) = KEYS[key];
    let (start, sign) = match format {
        "table" => ("Source", title.into()),
        "json" => ("{\"schema\"", format!("\"{name}\":")),
        "csv" => ("", format!("{name},")),
        "svg" => ("<?xml", in_a_stack.into()),
        _ => ("", in_a_stack.into()),
    };
    let found = ["subject", "decoy"].map(|name| shown.contains(name));
    assert!(shown.contains(start) && found == present, "{arguments}: {shown}");
    assert!(
        !present[0] || shown.to_lowercase().contains(&sign.to_lowercase()),
        "{arguments}: {shown}"
    );
}

fn chosen(source: usize, key: usize) -> (usize, &'static str) {
    ((key + source) % SCOPES.len(), FORMATS[(key + 2 * source + source / 3) % FORMATS.len()])
}

#[test]
fn the_runs_hold_every_pair() {
    let runs = || {
        (0..SOURCES.len())
            .flat_map(|source| (0..KEYS.len()).map(move |key| (source, key, chosen(source, key))))
    };
    let pairs = |of: &dyn Fn(usize, usize, usize, &'static str) -> (usize, String)| {
        runs()
            .map(|(source, key, (scope, format))| of(source, key, scope, format))
            .collect::<HashSet<_>>()
            .len()
    };
    assert_eq!(
        pairs(&|source, _, scope, _| (source, scope.to_string())),
        SOURCES.len() * SCOPES.len()
    );
    assert_eq!(
        pairs(&|source, _, _, format| (source, format.into())),
        SOURCES.len() * FORMATS.len()
    );
    assert_eq!(pairs(&|_, key, scope, _| (key, scope.to_string())), KEYS.len() * SCOPES.len());
    assert_eq!(pairs(&|_, key, _, format| (key, format.into())), KEYS.len() * FORMATS.len());
    assert_eq!(pairs(&|_, _, scope, format| (scope, format.into())), SCOPES.len() * FORMATS.len());
}

fn top(index: usize, scene: &Scene) {
    let source = &SOURCES[index];
    for (key, (name, ..)) in KEYS.into_iter().enumerate() {
        let (scope, format) = chosen(index, key);
        let (scope, present) = SCOPES[scope];
        let time = if scope.starts_with("-- ") { "" } else { "-d 250ms" };
        let arguments = format!(
            "top {} --by {name},comm --format {format} -n 0 {time} {}",
            source.options,
            scene.spell(scope)
        );
        let lacks_addresses =
            source.model == Model::Counters && matches!(name, "mapping" | "object");
        if let Some(shown) = outcome(&arguments, lacks_addresses.then_some("address of the data")) {
            assert_shows(&arguments, &shown, format, key, present);
        }
    }
}

/// Of a report that was saved with every key that the source has. It stops the scene.
fn report_and_diff(index: usize, scene: &Scene) {
    let source = &SOURCES[index];
    let data = if source.model == Model::Counters { "" } else { ",mapping,object" };
    outcome(
        &format!("top {} --by tid,cgroup,cpu,line{data} -d 250ms -o /tmp/all.json", source.options),
        None,
    );
    scene.stop();
    for (key, (name, ..)) in KEYS.into_iter().enumerate() {
        let (scope, format) = chosen(index, key);
        let (scope, present) = SCOPES[scope];
        let reason = match (scope, name) {
            ("-- workload STEPS", _) => Some("unexpected argument"),
            (_, "mapping" | "object") if data.is_empty() => Some("does not have the"),
            ("-U" | "-K", _) => Some("Give -U or -K to `memsrc top`"),
            _ => None,
        };
        let options = format!("--by {name},comm --format {format} -n 0 {}", scene.spell(scope));
        if let Some(shown) = outcome(&format!("report /tmp/all.json {options}"), reason) {
            assert_shows(&options, &shown, format, key, present);
        }
        let reason = (!FORMATS[..2].contains(&format)).then_some("invalid value").or(reason);
        let reason = reason.or(source.options.contains("event=").then_some("event"));
        if let Some(shown) = outcome(&format!("diff /tmp/all.json /tmp/all.json {options}"), reason)
        {
            assert_eq!(
                ["subject", "decoy"].map(|name| shown.contains(name)),
                present,
                "{options}: {shown}"
            );
        }
    }
}

fn lines(index: usize, scene: &Scene) {
    let (source, (scope, present)) = (&SOURCES[index], SCOPES[index]);
    let reason = match source.model {
        Model::Counters => Some("address of the data"),
        _ => source.options.contains("faults").then_some("do not report HITM"),
    };
    let arguments = format!(
        "lines {} --format {} -d 250ms {}",
        source.options,
        FORMATS[index % 2],
        scene.spell(scope)
    );
    if let Some(shown) = outcome(&arguments, reason) {
        let is_contended = source.word != DRAM_LOAD.word;
        let pids = scene
            .processes
            .each_ref()
            .map(|process| [format!("PID {} ", process.pid()), format!("[{}]", process.pid())]);
        let found = pids.map(|signs| signs.iter().any(|sign| shown.contains(sign)));
        assert_eq!(found, present.map(|present| present && is_contended), "{arguments}: {shown}");
    }
}

fn serve(index: usize, scene: &Scene) {
    let (source, (scope, present)) = (&SOURCES[index], SCOPES[(index + 1) % SCOPES.len()]);
    let options = format!("{} {}", source.options, scene.spell(scope));
    if scope.starts_with("-- ") {
        outcome(&format!("serve {options}"), Some("unexpected argument"));
        return;
    }
    let exporter = Exporter::start(&options);
    std::thread::sleep(std::time::Duration::from_millis(250));
    eventually(|| (exporter.scrape().count("memsrc_", "pod=\"checkout\"") > 0) == present[0]);
    assert!(
        present != [true, false] || exporter.scrape().count("memsrc_", "cgroup=\"/\"") == 0,
        "{options}"
    );
    exporter.process.end(Signal::TERM);
}

fn each_works_or_is_refused(index: usize) {
    let (source, tree) = (&SOURCES[index], Tree::new());
    let is_arm = source.model == Model::Spe;
    let _pmu = (is_arm.then(Neoverse::load), (!is_arm).then(|| Pmu::load(source.model)));
    let scene = Scene::new(&tree, source);
    for command in [top, lines, serve, report_and_diff] {
        command(index, &scene);
    }
}

macro_rules! one_test_for_each_source {
    ($($name:ident = $index:literal),+) => {$(
        #[test]
        fn $name() {
            each_works_or_is_refused($index);
        }
    )+};
}

one_test_for_each_source!(
    ibs = 0,
    pebs = 1,
    spelled_pebs = 2,
    hybrid = 3,
    power = 4,
    spe = 5,
    counters = 6,
    events = 7,
    faults = 8
);
