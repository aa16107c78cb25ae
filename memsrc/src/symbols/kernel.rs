//! Whether this machine's kernel symbols fit a recording, and how far they have moved since.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
};

use crate::{host::Host, tasks::RecordedKernel};

/// What to add to the `recorded` kernel's addresses, if that is the kernel that runs here.
pub fn displacement(host: &Host, recorded: &RecordedKernel) -> Option<u64> {
    let is_same = match &recorded.build_id {
        Some(id) => fs::read(host.path("sys/kernel/notes"))
            .ok()?
            .windows(id.len().max(1))
            .any(|bytes| bytes == id),
        None => recorded.release.is_some() && recorded.release == host.kernel_release(),
    };
    let (name, then) = &recorded.reference;
    let symbols = BufReader::new(File::open(host.path("proc/kallsyms")).ok().filter(|_| is_same)?);
    let line =
        symbols.lines().map_while(Result::ok).find(|line| line.split(' ').nth(2) == Some(name))?;
    // Without privilege, every address is 0.
    let now = u64::from_str_radix(line.split(' ').next()?, 16)
        .ok()
        .filter(|&now| now != 0 && *then != 0)?;
    Some(now.wrapping_sub(*then))
}
