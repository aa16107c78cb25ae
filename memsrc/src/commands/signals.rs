//! Waiting for any of some signals.

use std::{future::poll_fn, task::Poll};

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{
    error::{Context, Result},
    host::Host,
};

pub struct Signals(Vec<Signal>);

impl Signals {
    /// Those that end a run as done. A hang-up is one, except under `nohup`.
    pub fn listen(host: &Host) -> Result<Self> {
        let ends = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
        Self::of(if host.ignores_signal(libc::SIGHUP) { &ends[..2] } else { &ends })
    }

    pub fn of(kinds: &[SignalKind]) -> Result<Self> {
        kinds
            .iter()
            .map(|&kind| signal(kind))
            .collect::<Result<_, _>>()
            .map(Self)
            .cannot("listen for signals")
    }

    pub async fn received(&mut self) {
        poll_fn(|context| {
            let any = self.0.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
            if any { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

/// Makes the next SIGINT do nothing. The one after it ends the process as usual.
pub fn survive_one_interrupt() {
    extern "C" fn nothing(_: libc::c_int) {}
    // SAFETY: `sigaction` is plain data, and a handler that does nothing is safe at any moment.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = nothing as *const () as usize;
        action.sa_flags = libc::SA_RESETHAND | libc::SA_RESTART;
        libc::sigaction(libc::SIGINT, &raw const action, std::ptr::null_mut());
    }
}
