//! How a run starts and ends, and where its report goes.

use std::{fs, os::unix::fs::symlink, process::Command, time::Instant};

use rustix::process::Signal;
use testbed::{
    memsrc::{Report, Running, command, refusal},
    run,
};

#[test]
fn sigterm_ends_a_run_as_done() {
    assert!(
        Report::parse(&Running::top("").end(Signal::TERM))["duration_s"].as_f64().unwrap() < 60.0
    );
}

#[test]
fn the_commands_status_is_passed_on_and_its_output_kept_out_of_json() {
    for (script, status) in [("echo noise; exit 7", 7), ("kill -9 $$", 137)] {
        let output = command("top --format json -- sh -c").arg(script).output().unwrap();
        assert_eq!(output.status.code(), Some(status));
        Report::parse(std::str::from_utf8(&output.stdout).unwrap());
    }
    assert!(
        refusal(&mut command("top -- /no/such/program"), 1).contains("cannot run /no/such/program")
    );
}

#[test]
fn a_duration_ends_the_command_too() {
    let start = Instant::now();
    assert!(run(&mut command("top -d 200ms -- sleep 60")).contains("sleep and its descendants"));
    assert!(start.elapsed().as_secs() < 30);
}

#[test]
fn what_cannot_be_sampled_is_refused() {
    for (options, status, words) in [
        ("-p 4194303", 1, "no process 4194303"),
        ("-C 60000", 3, "CPU 60000"),
        ("--source faults -t load", 3, "loads and stores"),
        ("--source faults --ldlat 30", 3, "--ldlat"),
        ("--source faults --sort latency", 3, "no load latency"),
        ("-e software/config=2/,software/config=99/", 3, "no such event"),
        ("--host-root /no/such/folder", 1, "/no/such/folder"),
        ("--format svg --sort dram", 2, "Leave out --sort"),
        ("-o report.json.gz", 2, "extension"),
        ("--source faults -F 4000000000", 2, "perf_event_max_sample_rate"),
    ] {
        let message = refusal(&mut command(&format!("top {options}")), status);
        assert!(message.contains(words), "{options}: {message}");
    }
}

#[test]
fn a_pid_namespace_refuses_pids_and_still_follows_a_command() {
    let inside = |arguments: &str| {
        let mut unshare = Command::new("unshare");
        unshare
            .args(["--pid", "--fork", "--mount-proc"])
            .arg(testbed::program("memsrc"))
            .args(arguments.split(' '));
        unshare
    };
    assert!(refusal(&mut inside("top"), 3).contains("--pid=host"));
    refusal(&mut inside("doctor"), 3);
    let report =
        Report::parse(&run(&mut inside("top --source faults --by comm --format json -- true")));
    assert_eq!(report.listing(&["comm"]), ["true"]);
}

#[test]
fn a_file_gets_the_format_of_its_name_and_a_link_is_not_followed() {
    let folder = tempfile::tempdir().unwrap();
    let top = |name: &str| {
        let mut top = command(&format!("top --source faults -o {name} -- true"));
        top.current_dir(&folder);
        top
    };
    for (name, start) in [("a.json", "{\"schema\":1"), ("a.CSV", "pid,comm,"), ("a.txt", "Source")]
    {
        assert_eq!(run(&mut top(name)), "");
        assert!(fs::read_to_string(folder.path().join(name)).unwrap().starts_with(start));
    }
    symlink("a.txt", folder.path().join("link")).unwrap();
    assert!(refusal(&mut top("link"), 1).contains("symbolic link"));
    assert!(refusal(&mut top("missing/a.json"), 1).contains("missing/a.json"));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 4);
}
