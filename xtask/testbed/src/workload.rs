//! Starts the `workload` program, whose steps are listed in `bin/workload.rs`.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

/// The command that runs `steps`, which are apart by spaces.
pub fn command(steps: &str) -> Command {
    let mut command = Command::new(crate::program("workload"));
    command.args(steps.split_whitespace());
    command
}

/// Runs `steps` to their end, and returns the PID that they had.
#[track_caller]
pub fn run(steps: &str) -> u32 {
    Workload::start(steps).finish()
}

/// The minor and major faults of a process and the children that it has waited for, by the
/// kernel's own count.
pub fn faults_so_far(pid: u32) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    fields.skip(7).take(4).map(|field| field.parse::<u64>().unwrap()).sum()
}

/// A running workload, killed if it is dropped.
pub struct Workload {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Workload {
    /// Starts `steps`.
    pub fn start(steps: &str) -> Self {
        let mut child =
            command(steps).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// Its PID.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The next line that it prints, as at a `pause`.
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.output.read_line(&mut line).unwrap(), 0, "the workload ended early");
        line.trim().into()
    }

    /// Lets it go on after a `pause`.
    pub fn resume(&mut self) {
        self.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    }

    /// Lets it run to its end, and returns its PID.
    #[track_caller]
    pub fn finish(mut self) -> u32 {
        assert!(self.child.wait().unwrap().success());
        self.pid()
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
