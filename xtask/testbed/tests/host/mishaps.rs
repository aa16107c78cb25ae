//! What can go wrong around a run. Each script has a cap on its memory and its time.

use std::{fs, process::Stdio};

use rustix::process::Signal;
use testbed::{
    cgroups::Tree,
    eventually,
    exporter::{Exporter, get},
    memsrc::{Report, Running, command, text_of},
    program, sh,
    workload::{self, Workload},
};

const TOP: &str = "timeout -s KILL 60 memsrc top --source faults";
const HOSTILE: &str = "=\x1b[2J\u{9b}\"<x>;\\";

/// Runs `script` in an empty folder, with the programs on the path and 2 GiB of address space.
fn capped(script: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    sh(&format!(
        "cd {}; PATH=$MEMSRC_BIN:$PATH; ulimit -v 2097152; {script}",
        folder.path().display()
    ))
}

/// How many BPF programs the kernel holds.
fn programs() -> usize {
    const NEXT_PROGRAM: libc::c_int = 11;
    let next = |&id: &u32| {
        let mut ids = [id, 0];
        // SAFETY: the command reads the first of these and writes the second.
        (unsafe { libc::syscall(libc::SYS_bpf, NEXT_PROGRAM, &raw mut ids, size_of_val(&ids)) }
            == 0)
            .then_some(ids[1])
    };
    std::iter::successors(Some(0), next).count()
}

#[test]
fn sigkill_at_any_moment_leaves_the_old_report_or_the_new_and_nothing_else() {
    let (folder, before) = (tempfile::tempdir().unwrap(), programs());
    let mut top = command("top --source faults --by pid,cgroup,symbol -d 10ms -o report.json");
    top.current_dir(&folder).stderr(Stdio::null());
    let start = std::time::Instant::now();
    testbed::run(&mut top);
    let whole_run = start.elapsed();
    for step in 0..30 {
        let mut child = top.spawn().unwrap();
        std::thread::sleep(whole_run * step / 25);
        child.kill().unwrap();
        child.wait().unwrap();
        Report::parse(&fs::read_to_string(folder.path().join("report.json")).unwrap());
    }
    // Naming the new file and renaming it are two calls, between which it is whole.
    for file in fs::read_dir(&folder).unwrap() {
        Report::parse(&fs::read_to_string(file.unwrap().path()).unwrap());
    }
    eventually(|| programs() <= before);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    for format in ["table", "json", "csv", "folded", "svg", "pprof"] {
        let mut top = command(&format!("top --source faults --format {format} -- true"));
        let mut child = top.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        drop((child.stdout.take(), child.stderr.take()));
        assert!(child.wait().unwrap().success(), "{format}");
    }
}

#[test]
fn a_full_disk_keeps_the_old_file() {
    let script = format!(
        "mount -t tmpfs -o size=4k none $PWD; cd $PWD; echo old > report.json
        {TOP} -o report.json -- true 2>&1 || echo status $?; cat report.json; ls -A"
    );
    let said = capped(&format!("unshare -m sh -ec '{script}'"));
    assert!(
        said.contains("No space left") && said.ends_with("status 1\nold\nreport.json\n"),
        "{said}"
    );
}

#[test]
fn a_link_that_appears_during_the_run_is_replaced_and_not_followed() {
    let said = capped(&format!(
        "chmod 1777 .; echo secret > victim; {TOP} -o report.json -- ln -s victim report.json; cat victim; head -c 9 report.json"
    ));
    assert_eq!(said, "secret\n{\"schema\"");
}

#[test]
fn too_few_descriptors_are_named_or_suffice() {
    let mut statuses = Vec::new();
    for limit in (8..120).step_by(3) {
        let said = capped(&format!(
            "(ulimit -n {limit}; exec {TOP} --by cgroup,symbol -n 1 -- subject faults data) 2>&1 || echo status $?"
        ));
        let is_named = said.contains("open files") && !said.contains("panicked");
        assert!(is_named || said.contains("shop::Cart::fill"), "with {limit}: {said}");
        statuses.push(is_named);
    }
    assert!(statuses[0] && !statuses[statuses.len() - 1]);
}

#[test]
fn two_runs_at_once_both_count_everything() {
    let runs =
        ["comm", "comm,symbol"].map(|by| Running::top(&format!("--source faults --by {by}")));
    workload::run("name=seen-twice touch=50000 name=done");
    let counts = runs
        .map(|run| testbed::memsrc::sum(run.report().rows_with("comm", "seen-twice"), "samples"));
    assert!(counts[0] == counts[1] && (50_000..50_020).contains(&counts[0]), "{counts:?}");
}

#[test]
fn a_fork_storm_keeps_its_total_and_its_mappings() {
    let storm = "repeat=4000 [ fork [ name=storm touch=20 name=done ] ]";
    let script = format!(
        "{TOP} --format json --by comm,mapping -- sh -c 'workload {storm} & workload {storm}; wait'"
    );
    let report = Report::parse(&capped(&script));
    let anonymous =
        report.rows_with("comm", "storm").into_iter().filter(|row| row["mapping_kind"] == "anon");
    assert!(testbed::memsrc::sum(anonymous, "samples") >= 160_000, "{}", report["notes"]);
}

#[test]
fn the_exit_of_a_process_in_scope_is_noted() {
    let subject = Workload::start("pause");
    let top = Running::top(&format!("--source faults -p {}", subject.pid()));
    drop(subject);
    assert!(top.report()["notes"].to_string().contains("has exited"));
}

#[test]
fn hostile_names_stay_text_in_every_format() {
    let tree = Tree::new();
    let steps =
        [format!("cgroup={}", tree.make(HOSTILE)), format!("name={HOSTILE}\n"), "touch=500".into()];
    let is_text = |shown: &str| shown.contains("[2J") && !shown.contains(['\x1b', '\u{9b}']);
    for format in ["table", "json", "csv", "folded", "svg", "pprof"] {
        let mut top =
            command(&format!("top --source faults --by comm,cgroup --format {format} --"));
        let shown = text_of(&top.arg(program("workload")).args(&steps).output().unwrap().stdout);
        match format {
            "pprof" => assert!(shown.contains(r"\x1b[2J")),
            "svg" => assert!(is_text(&shown) && !shown.contains("<x>")),
            "csv" => assert!(is_text(&shown) && !shown.contains("\n\"=")),
            _ => assert!(is_text(&shown), "{shown}"),
        }
    }
    let exporter = Exporter::start("--source faults");
    testbed::run(workload::command("").args(&steps));
    eventually(|| is_text(&get(&exporter.address, "/metrics").unwrap().1));
    exporter.process.end(Signal::TERM);
}

/// The kernel loads a program whatever its sections, symbols and DWARF say.
#[test]
fn a_malformed_binary_costs_only_its_names() {
    let (folder, whole) = (tempfile::tempdir().unwrap(), fs::read(program("subject")).unwrap());
    let unloaded = whole.windows(4).position(|bytes| bytes == b"GCC:").unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for index in 0..40 {
        let mut bytes = whole.clone();
        let damaged =
            if index % 2 == 0 { unloaded..bytes.len() } else { bytes.len() - 2500..bytes.len() };
        for _ in 0..=index * 4 {
            bytes[random.usize(damaged.clone())] = random.choice([0, 0x7f, 0x80, 0xff]).unwrap();
        }
        fs::write(folder.path().join(index.to_string()), bytes).unwrap();
    }
    let all = format!(
        "for file in {}/*; do chmod +x $file; $file faults data; done",
        folder.path().display()
    );
    let report =
        Report::parse(&capped(&format!("{TOP} --format json --by line,object -- sh -c '{all}'")));
    assert!(report["samples"].as_u64() > Some(40 * 2500) && report["overflowed"] == 0);
}
