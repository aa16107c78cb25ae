//! Runs the `memsrc` binary as a user would, and reads its JSON.

use std::{
    io::{BufRead, BufReader, Read},
    process::{Child, ChildStderr, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// The command with `arguments`, which are apart by spaces.
pub fn command(arguments: &str) -> Command {
    let mut command = Command::new(crate::program("memsrc"));
    command.args(arguments.split_whitespace());
    command
}

/// Runs `command`, which must exit with `status`, and returns what it said on standard error.
#[track_caller]
pub fn refusal(command: &mut Command, status: i32) -> String {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(status), "{command:?}: {message}");
    message
}

/// The report on the workload `steps`, run as memsrc's command.
#[track_caller]
pub fn of_command(options: &str, steps: &str) -> Report {
    let mut top = command(&format!("top --format json {options} --"));
    Report::parse(&crate::run(top.arg(crate::program("workload")).args(steps.split_whitespace())))
}

/// The report on the time in which `action` runs.
#[track_caller]
pub fn during(options: &str, action: impl FnOnce()) -> Report {
    let top = Running::top(options);
    action();
    top.report()
}

/// A memsrc that is sampling, killed if it is dropped.
pub struct Running {
    child: Child,
    log: BufReader<ChildStderr>,
}

impl Running {
    /// Starts `memsrc top` for JSON.
    #[track_caller]
    pub fn top(options: &str) -> Self {
        Self::start(&mut command(&format!("top -v --format json -d 10m {options}")))
    }

    /// Starts a command that has `-v`, and waits until it samples.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut running = Self { log: BufReader::new(child.stderr.take().unwrap()), child };
        running.await_log("sampling has started");
        running
    }

    /// Waits for a line of the log that has `words`, and returns it.
    #[track_caller]
    pub fn await_log(&mut self, words: &str) -> String {
        let mut log = String::new();
        while !log.contains(words) {
            assert_ne!(self.log.read_line(&mut log).unwrap(), 0, "memsrc ended: {log}");
        }
        log.lines().last().unwrap().into()
    }

    /// Its PID.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Ends it with `signal`, after which it must succeed, and returns its standard output.
    #[track_caller]
    pub fn end(mut self, signal: Signal) -> String {
        self.signal(signal);
        let (mut output, mut log) = (String::new(), String::new());
        let mut stdout = self.child.stdout.take().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| self.log.read_to_string(&mut log).unwrap());
            stdout.read_to_string(&mut output).unwrap();
        });
        assert!(self.child.wait().unwrap().success(), "{log}");
        output
    }

    /// Ends it as Ctrl-C would.
    #[track_caller]
    pub fn report(self) -> Report {
        Report::parse(&self.end(Signal::INT))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// A JSON report whose totals have been checked.
#[derive(Debug)]
pub struct Report(pub Value);

impl Report {
    /// Reads `json`, and checks that the rows add up.
    #[track_caller]
    pub fn parse(json: &str) -> Self {
        let report = Self(serde_json::from_str(json).unwrap());
        for row in report.rows() {
            assert_eq!(row["samples"], sum(items(&row["levels"]), "samples"), "{row}");
        }
        assert_eq!(report["samples"], sum(report.rows(), "samples"));
        report
    }

    /// All rows.
    pub fn rows(&self) -> &[Value] {
        items(&self["rows"])
    }

    /// The rows whose `field` is `value`.
    pub fn rows_with(&self, field: &str, value: impl Into<Value>) -> Vec<&Value> {
        let value = value.into();
        self.rows().iter().filter(|row| row[field] == value).collect()
    }

    /// The one row whose `field` is `value`.
    #[track_caller]
    pub fn row(&self, field: &str, value: impl Into<Value>) -> &Value {
        let [row] = self.rows_with(field, value)[..] else {
            panic!("no one such {field} in {}", self.0)
        };
        row
    }

    /// For each row, the values of `fields` joined by spaces; sorted.
    pub fn listing(&self, fields: &[&str]) -> Vec<String> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let line = |row: &Value| {
            fields.iter().map(|&field| text(&row[field])).collect::<Vec<_>>().join(" ")
        };
        let mut lines: Vec<_> = self.rows().iter().map(line).collect();
        lines.sort();
        lines
    }
}

impl std::ops::Index<&str> for Report {
    type Output = Value;

    fn index(&self, field: &str) -> &Value {
        &self.0[field]
    }
}

/// The items of an array.
#[track_caller]
pub fn items(array: &Value) -> &[Value] {
    array.as_array().unwrap()
}

/// The sum of a numeric field.
#[track_caller]
pub fn sum<'a>(objects: impl IntoIterator<Item = &'a Value>, field: &str) -> u64 {
    objects.into_iter().map(|object| object[field].as_u64().unwrap()).sum()
}

/// A row's samples at `level`.
pub fn samples_at(row: &Value, level: &str) -> u64 {
    sum(items(&row["levels"]).iter().filter(|found| found["level"] == level), "samples")
}

/// What memsrc wrote in any format, unpacked if it is pprof's.
pub fn text_of(output: &[u8]) -> String {
    let mut unpacked = Vec::new();
    let is_gzip = flate2::read::GzDecoder::new(output).read_to_end(&mut unpacked).is_ok();
    String::from_utf8_lossy(if is_gzip { &unpacked } else { output }).into()
}
