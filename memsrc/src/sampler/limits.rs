//! This process's own resource limits: hundreds of CPUs and the maps need them raised.

use std::{io, os::fd::AsFd};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const RAISED: [Resource; 2] = [Resource::Nofile, Resource::Memlock];

/// A limit that stays too low shows as a failure later, whose diagnosis names it.
pub fn raise() {
    for resource in RAISED {
        let hard = getrlimit(resource).maximum;
        _ = setrlimit(resource, Rlimit { current: hard, maximum: hard });
    }
    // Before Linux 5.11 maps count as locked memory, and root may lift that hard limit.
    _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None });
}

/// Whether enough files can still be opened to look up names, which fails quietly.
pub fn has_spare_files() -> bool {
    const SPARE: usize = 16;
    let spare = (0..SPARE).map(|_| io::stderr().as_fd().try_clone_to_owned());
    spare.collect::<io::Result<Vec<_>>>().is_ok()
}

/// Runs `action` while no file can be opened. Call it only while there is one thread.
pub fn without_files<T>(action: impl FnOnce() -> T) -> io::Result<T> {
    let before = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..before })?;
    let result = action();
    setrlimit(Resource::Nofile, before)?;
    Ok(result)
}

/// The limits as they were at one time, for a command that must not inherit the raised ones.
#[derive(Clone, Copy)]
pub struct Limits([Rlimit; RAISED.len()]);

impl Limits {
    pub fn now() -> Self {
        Self(RAISED.map(getrlimit))
    }

    pub fn restore(self) -> io::Result<()> {
        let mut limits = RAISED.into_iter().zip(self.0);
        Ok(limits.try_for_each(|(resource, limit)| setrlimit(resource, limit))?)
    }
}
