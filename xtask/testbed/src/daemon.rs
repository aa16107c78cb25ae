//! Other people's servers, run in the guest.

use std::process::{Child, Command, Stdio};

/// A server, until this is dropped.
pub struct Daemon {
    child: Child,
    log: String,
}

impl Daemon {
    /// Starts a shell command, and waits until `is_ready`.
    #[track_caller]
    pub fn start(command: &str, is_ready: impl FnMut() -> bool) -> Self {
        let log = format!("/tmp/{}.log", fastrand::u64(..));
        let child = Command::new("sh")
            .args(["-c", &format!("exec {command} > {log} 2>&1")])
            .spawn()
            .unwrap();
        let daemon = Self { child, log };
        crate::eventually(is_ready);
        daemon
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", crate::sh(&format!("tail -n 20 {}", self.log)));
        }
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// Whether a shell command succeeds.
pub fn succeeds(script: &str) -> bool {
    Command::new("sh")
        .args(["-c", script])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .unwrap()
        .success()
}
