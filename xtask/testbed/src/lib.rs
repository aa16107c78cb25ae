//! What memsrc's tests and benchmarks drive it with. None of this is part of the product.
//!
//! Failures panic, which gives a test its backtrace.
#![expect(clippy::missing_panics_doc, reason = "everything here panics on failure")]

pub mod cgroups;
pub mod daemon;
pub mod exporter;
pub mod memsrc;
pub mod pmu;
pub mod recording;
pub mod terminal;
pub mod workload;

use std::{
    path::PathBuf,
    process::{Command, Output},
};

/// One of the programs that `cargo xtask` builds for the tests.
pub fn program(name: &str) -> PathBuf {
    let folder = std::env::var_os("MEMSRC_BIN").expect("run this through `cargo xtask`");
    PathBuf::from(folder).join(name)
}

/// Runs `command`, which must succeed, and returns its standard output.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let Output { status, stdout, stderr } =
        command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(status.success(), "{command:?}: {status}\n{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

/// Runs a shell script, which must succeed, and returns its standard output.
#[track_caller]
pub fn sh(script: &str) -> String {
    run(Command::new("sh").args(["-ec", script]))
}

/// The major and minor version of the running kernel.
pub fn kernel() -> (u32, u32) {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let mut numbers = release.split('.').map(|number| number.parse().unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap())
}

/// Waits up to 30 s for `condition`.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let met = (0..1500).any(|_| {
        condition() || {
            std::thread::sleep(std::time::Duration::from_millis(20));
            false
        }
    });
    assert!(met, "the condition never held");
}

/// A change to one of the guest's settings, undone when it is dropped.
pub struct Setting {
    path: PathBuf,
    before: String,
}

impl Setting {
    /// Writes `value` to a file under `/proc/sys` or `/sys`.
    pub fn change(path: &str, value: &str) -> Self {
        assert_in_guest();
        let before = std::fs::read_to_string(path).unwrap();
        std::fs::write(path, value).unwrap();
        Self { path: path.into(), before }
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        std::fs::write(&self.path, &self.before).unwrap();
    }
}

/// Keeps what changes a machine away from any machine that matters.
pub fn assert_in_guest() {
    let arguments = std::fs::read_to_string("/proc/cmdline").unwrap();
    assert!(arguments.contains("memsrc_guest"), "this runs only under `cargo xtask vm`");
}

/// Runs `body` in a new process. The caller has no other thread.
pub fn fork(body: impl FnOnce()) {
    // SAFETY: no other thread is running.
    match unsafe { libc::fork() } {
        -1 => panic!("fork: {}", std::io::Error::last_os_error()),
        0 => {
            body();
            // SAFETY: ends the child without the parent's clean-up.
            unsafe { libc::_exit(0) }
        }
        _ => {}
    }
}

/// Waits for any child, which must succeed.
pub fn reap() {
    let (_, status) =
        rustix::process::wait(rustix::process::WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
}

/// `subject.c:N`, for the line of that file that has `words`.
pub fn subject_line(words: &str) -> String {
    let index = include_str!("../subject.c").lines().position(|line| line.contains(words));
    format!("subject.c:{}", index.unwrap() + 1)
}
