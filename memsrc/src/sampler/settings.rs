//! Turns a run's options into the constants of the kernel program.

use std::os::unix::fs::MetadataExt;

use memsrc_common::config::{self, Config};

use super::{Options, layout::Kernel};
use crate::{
    error::{Context, Result},
    host::{Host, MemoryBlocks, Signature, expanders_are_cxl},
    pmu::Plan,
    profile::{Key, Mode, Source},
};

const CPUS_OF_A_LARGE_MACHINE: usize = 16;

/// The nodes of physical memory, where they tell something.
pub fn blocks(host: &Host, source: Source, kernel: &Kernel) -> Option<MemoryBlocks> {
    let may_tell_cxl = source == Source::Pebs
        && kernel.walks_page_tables
        && expanders_are_cxl(host.processor().name());
    let blocks = (host.node_count() > 1 && (source == Source::Faults || may_tell_cxl))
        .then(|| host.memory_blocks())?;
    (source == Source::Faults || blocks.has_expander()).then_some(blocks)
}

/// Data has many more addresses than code, and the tables must hold a tenth of a second.
fn spots(host: &Host, source: Source, options: &Options, kernel: &Kernel) -> Result<config::Spots> {
    let (interest, by) = (options.interest(), |key| options.keys.contains(&key));
    if interest.is_empty() && !options.on_demand || source == Source::Spe {
        return Ok(config::Spots::default());
    }
    let large = u8::from(host.online_cpus()?.len() > CPUS_OF_A_LARGE_MACHINE);
    Ok(config::Spots {
        spot_bits: large + if interest.needs_data() { 18 } else { 16 },
        stack_bits: if by(Key::Stack) { 2 * large + 13 } else { 0 },
        page_size: (kernel.walks_page_tables && options.keys.iter().any(|key| key.needs_data()))
            .into(),
    })
}

pub fn config(
    host: &Host,
    kernel: &Kernel,
    plan: &Plan,
    options: &Options,
    blocks: Option<&MemoryBlocks>,
) -> Result<Config> {
    let by = |key| options.keys.contains(&key);
    let scope = &options.scope;
    let command = scope.command.is_some();
    let pids = command || !scope.pids.is_empty();
    // The program filters what the events could not be told to exclude.
    let unfiltered = plan.groups.iter().any(|group| group.event.mode != scope.mode);
    Ok(Config {
        ibs: host.processor().signature().map(Signature::ibs_quirks).unwrap_or_default(),
        loader: if command { loader(host)? } else { config::Loader::default() },
        block_shift: blocks.map_or(0, |blocks| blocks.shift),
        keys: config::Keys {
            process: options.needs_pids().into(),
            cgroup: options.keys.iter().any(|key| key.needs_cgroups()).into(),
            detailed: [Key::Tid, Key::Comm, Key::Cpu, Key::Node].into_iter().any(by).into(),
            tid: by(Key::Tid).into(),
            thread_name: (Key::names_threads(&options.keys) && options.line_size.is_none()).into(),
            cpu: by(Key::Cpu).into(),
            node: by(Key::Node).into(),
        },
        scope: config::Scope {
            any: (pids || unfiltered || !scope.cgroups.is_empty()).into(),
            cgroups: (!scope.cgroups.is_empty()).into(),
            pids: pids.into(),
            command: command.into(),
            drop_kernel: (unfiltered && scope.mode == Mode::User).into(),
            drop_user: (unfiltered && scope.mode == Mode::Kernel).into(),
        },
        count_runs: plan.sampling.period().is_some().into(),
        layout: kernel.layout,
        spots: spots(host, plan.sampling.source, options, kernel)?,
        ..Config::default()
    })
}

fn loader(host: &Host) -> Result<config::Loader> {
    let namespace = host.path("proc/self/ns/pid").metadata().cannot("find the PID namespace")?;
    let (major, minor) = (rustix::fs::major(namespace.dev()), rustix::fs::minor(namespace.dev()));
    Ok(config::Loader {
        namespace_device: u64::from(major) << 20 | u64::from(minor),
        namespace_inode: namespace.ino(),
        pid: std::process::id().into(),
    })
}
