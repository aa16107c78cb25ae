//! Timing of commands, and the table of results.

use std::{
    os::unix::process::ExitStatusExt,
    process::{Command, ExitStatus, Stdio},
    time::Instant,
};

/// What a command and its descendants used.
#[derive(Clone, Copy)]
pub struct Usage {
    pub wall_ms: f64,
    pub cpu_ns: f64,
    pub peak_mb: f64,
}

/// A shell command whose output is thrown away.
pub fn quiet(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

#[expect(clippy::zombie_processes, reason = "wait4 reaps it, and also gives its usage")]
pub fn usage(script: &str) -> Usage {
    let start = Instant::now();
    let child = quiet(script).spawn().unwrap();
    let mut status = 0;
    // SAFETY: `rusage` is plain data, and both pointers are to locals.
    let used = unsafe {
        let mut used = std::mem::zeroed();
        libc::wait4(child.id().cast_signed(), &raw mut status, 0, &raw mut used);
        used
    };
    assert!(ExitStatus::from_raw(status).success(), "{script}");
    let nanoseconds = |time: libc::timeval| time.tv_sec as f64 * 1e9 + time.tv_usec as f64 * 1e3;
    Usage {
        wall_ms: start.elapsed().as_secs_f64() * 1e3,
        cpu_ns: nanoseconds(used.ru_utime) + nanoseconds(used.ru_stime),
        peak_mb: used.ru_maxrss as f64 * 1024.0 / 1e6,
    }
}

/// Keeps this process small, whose peak RSS the commands that it starts would inherit.
pub fn in_child(work: impl FnOnce()) {
    testbed::fork(work);
    testbed::reap();
}

/// The median of each figure over `rounds` calls. A round measures every contender, so that a
/// slow spell of the machine hits them all.
pub fn medians<const N: usize>(rounds: usize, mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
    let results: Vec<_> = (0..rounds).map(|_| round()).collect();
    std::array::from_fn(|index| {
        let mut figures: Vec<_> = results.iter().map(|result| result[index]).collect();
        figures.sort_by(f64::total_cmp);
        figures[rounds / 2]
    })
}

/// Prints memsrc's figure beside a peer's.
pub fn compare(what: &str, ours: f64, (peer, theirs): (&str, f64), target: Option<f64>) {
    let ratio = ours / theirs;
    println!(
        "| {what} | {ours:.0} | {peer} {theirs:.0} | {ratio:.2} | {} |",
        verdict(ratio, target)
    );
}

/// Prints a figure that has no peer.
pub fn state(what: &str, ours: f64, target: Option<f64>) {
    let decimals = if ours < 1.0 { 3 } else { 1 };
    println!("| {what} | {ours:.decimals$} | | | {} |", verdict(ours, target));
}

fn verdict(figure: f64, target: Option<f64>) -> String {
    target.map_or_else(String::new, |most| {
        format!("≤ {most}{}", if figure <= most { "" } else { ", MISSED" })
    })
}

/// The CPU time in milliseconds that a running process has used, in all its threads.
pub fn cpu_ms(pid: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let statistics =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
    statistics.map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e6).sum()
}

/// A figure in kB of a running process's status, such as its peak RSS `VmHWM`, in MB.
pub fn memory_mb(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
}
