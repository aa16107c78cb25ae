//! The command of `memsrc top -- COMMAND`.

use std::{ffi::OsString, io, os::unix::process::ExitStatusExt, process::ExitCode, time::Duration};

use rustix::process::{Pid, Signal, kill_process};

use super::output;
use crate::{
    error::{Context, Result},
    sampler::Limits,
};

/// How long a command gets to end after SIGTERM.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Child(tokio::process::Child);

impl Child {
    /// With `divert_output`, the command prints to standard error, so that standard output holds
    /// the report alone.
    pub fn spawn(
        program: &OsString,
        args: &[OsString],
        limits: Limits,
        divert_output: bool,
    ) -> Result<Self> {
        let mut command = tokio::process::Command::new(program);
        command.args(args);
        if divert_output {
            command.stdout(io::stderr());
        }
        // SAFETY: the closure only makes system calls.
        unsafe { command.pre_exec(move || limits.restore()) };
        let child = command.spawn();
        let missing = child.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        let remedy = if missing {
            "Check its path: sudo has a PATH of its own."
        } else {
            "Check that it is executable."
        };
        child
            .map(Self)
            .cannot(format_args!("run {}", program.display()))
            .map_err(|error| error.remedy(remedy))
    }

    /// Its exit status, as a shell reports it.
    pub async fn exited(&mut self) -> Result<ExitCode> {
        let status = self.0.wait().await.cannot("wait for the command")?;
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        Ok(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
    }

    /// Ends a command that has outlived the run.
    pub async fn terminate(mut self) {
        let Some(pid) = self.0.id().and_then(|pid| Pid::from_raw(pid.cast_signed())) else {
            return;
        };
        // It has not been waited for, so the PID is still its own.
        _ = kill_process(pid, Signal::TERM);
        if tokio::time::timeout(PATIENCE, self.0.wait()).await.is_err() {
            output::tell(&format!("The command, PID {pid}, is still running after SIGTERM."));
        }
    }
}
