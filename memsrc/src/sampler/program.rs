//! Loads the kernel program with its settings, and attaches its hooks.

use std::os::fd::{AsFd, BorrowedFd};

use aya::{
    Ebpf, EbpfLoader, VerifierLogLevel,
    maps::{Array, Map, MapError, PerCpuArray},
    programs::{PerfEvent, ProgramError, RawTracePoint},
};
use aya_log::EbpfLogger;
use memsrc_common::{
    config::Config,
    spots::{EPOCHS, Focus},
    tables::{Claims, CpuCounts, PID_WORDS, pid_bit},
};
use perf_event_open_sys::bindings as sys;
use rustix::io::Errno;

use super::{
    Options,
    layout::Kernel,
    limits, settings,
    tables::{Drained, Tables, Window, take_map},
};
use crate::{
    diagnosis,
    error::{Context, Kind, Result},
    host::{Host, MemoryBlocks},
    pmu::{Group, Plan, Program},
    profile::Source,
};

/// Built by `cargo xtask build-ebpf` and committed, so that installing needs only stable Rust.
const OBJECT: &[u8] = include_bytes!("memsrc.bpf.o");
/// Room for 1,800 cgroups that come or go before the loader wakes up.
const CGROUP_RING_BYTES: u32 = 1 << 19;
const LOG_RING_BYTES: u32 = 1 << 17;

pub struct Loaded {
    ebpf: Ebpf,
    tables: Tables,
    logger: EbpfLogger<&'static dyn log::Log>,
    config: Config,
    raw_ibs: bool,
    follows_mappings: bool,
}

impl Loaded {
    /// Loads the program for `plan`, which it [completes](Self::complete).
    pub fn new(host: &Host, plan: &mut Plan, options: &Options) -> Result<Self> {
        let spots = options.on_demand || !options.interest().is_empty();
        let kernel = Kernel::probe(host, plan.sampling.source, options.needs_cgroups(), spots)?;
        let mut verified = |kernel: &Kernel| {
            let mut loaded = Self::load(host, kernel, plan, options)?;
            loaded.complete(plan);
            for program in plan.groups.iter().filter_map(|group| group.program) {
                loaded.entry_point(host, program)?;
            }
            Ok(loaded)
        };
        // BTF lists the kfunc even where the JIT is off or cannot call one, as on POWER.
        verified(&kernel).or_else(|error| verified(&kernel.without_kfuncs().ok_or(error)?))
    }

    fn load(host: &Host, kernel: &Kernel, plan: &Plan, options: &Options) -> Result<Self> {
        let blocks = settings::blocks(host, plan.sampling.source, kernel);
        let config = settings::config(host, kernel, plan, options, blocks.as_ref())?;
        let spots = config.spots;
        let [spot_slots, stack_slots] =
            [spots.spot_bits, spots.stack_bits].map(|bits| if bits == 0 { 1 } else { 2 << bits });
        #[expect(clippy::cast_possible_truncation, reason = "it is 4")]
        let claims = |slots: u32| slots.div_ceil(Claims::SLOTS as u32);
        let mut object = OBJECT.to_vec();
        kernel.link(&mut object);

        let block_count = blocks.as_ref().map_or(1, |blocks| blocks.nodes.len());
        // Given the chance, aya parses all of the kernel's BTF, which this object has no use for.
        // That would be half of the start-up time and of the peak memory.
        let mut ebpf = limits::without_files(EbpfLoader::new)
            .cannot("set the limit on open files")?
            .verifier_log_level(VerifierLogLevel::DEBUG)
            .override_global("CONFIG", bytemuck::bytes_of(&config), true)
            .override_global(aya_log::LEVEL, &(log::max_level() as u8), true)
            .map_max_entries("PIDS", if config.scope.pids.on() { PID_WORDS } else { 1 })
            .map_max_entries(
                "BLOCK_NODES",
                block_count.try_into().cannot("list the memory blocks")?,
            )
            .map_max_entries(
                "CGROUP_CHANGES",
                if options.needs_cgroups() { CGROUP_RING_BYTES } else { 1 },
            )
            .map_max_entries(
                "AYA_LOGS",
                if log::log_enabled!(log::Level::Debug) { LOG_RING_BYTES } else { 1 },
            )
            .map_max_entries("SPOT_TABLE", spot_slots)
            .map_max_entries("SPOT_CLAIMS", claims(spot_slots))
            .map_max_entries("STACK_TABLE", stack_slots)
            .map_max_entries("STACK_CLAIMS", claims(stack_slots))
            .map_max_entries("EPOCH_TABLE", if spots.spot_bits == 0 { 1 } else { EPOCHS })
            .load(&object)
            .refused(host, "create the maps")?;
        let logger = EbpfLogger::init(&mut ebpf).refused(host, "open the program's log")?;
        let tables =
            Tables::take(&mut ebpf, &config, options.operations).refused(host, "open the maps")?;
        let mut loaded =
            Self { ebpf, tables, logger, config, raw_ibs: kernel.raw_ibs, follows_mappings: false };

        if let Some(blocks) = blocks {
            loaded.fill_blocks(&blocks).cannot("tell the program where memory is")?;
        }
        loaded.admit(&options.scope.pids).cannot("set the scope")?;
        if config.scope.pids.on() {
            loaded.hook(host, "memsrc_fork", "sched_process_fork")?;
        }
        if config.scope.command.on() {
            loaded.hook(host, "memsrc_exec", "sched_process_exec")?;
        }
        if options.needs_cgroups() {
            loaded.hook(host, "memsrc_mkdir", "cgroup_mkdir")?;
            loaded.hook(host, "memsrc_rmdir", "cgroup_rmdir")?;
        }
        Ok(loaded)
    }

    /// Has the events of `plan` fill the fields that this program reads.
    pub fn complete(&self, plan: &mut Plan) {
        let Config { spots, block_shift, .. } = self.config;
        let tells_cxl = block_shift != 0 && plan.sampling.source == Source::Pebs;
        plan.sampling.reported.cxl |= tells_cxl;
        for Group { event, program, .. } in &mut plan.groups {
            if self.raw_ibs {
                (*program, event.fields) = (Some(Program::RawIbs), sys::PERF_SAMPLE_RAW.into());
            }
            let fields = [
                (spots.spot_bits != 0, sys::PERF_SAMPLE_ADDR),
                (spots.page_size.on(), sys::PERF_SAMPLE_DATA_PAGE_SIZE),
                (tells_cxl, sys::PERF_SAMPLE_PHYS_ADDR),
                // The kernel refuses a program that takes stacks on a precise event without it,
                // and for IBS would unwind from the sampled instruction with a later stack.
                (
                    spots.stack_bits != 0
                        && (event.precise != 0 || plan.sampling.source == Source::Ibs),
                    sys::PERF_SAMPLE_CALLCHAIN,
                ),
            ];
            for (_, field) in fields.into_iter().filter(|(wanted, _)| *wanted) {
                event.fields |= u64::from(field);
            }
        }
    }

    pub fn focus(&mut self, host: &Host, focus: Focus) -> Result<()> {
        if !std::mem::replace(&mut self.follows_mappings, true) {
            self.hook(host, "memsrc_map", "vm_unmapped_area")?;
        }
        let words: [u64; 3] = bytemuck::must_cast(focus);
        let map = self.map(".data.focus").and_then(Array::<_, [u64; 3]>::try_from);
        map.and_then(|mut map| map.set(0, words, 0)).cannot("tell the program what to locate")
    }

    /// Hands a map over. It must be kept for as long as programs may be loaded.
    pub fn take<M: TryFrom<Map, Error = MapError>>(&mut self, name: &str) -> Result<M> {
        let map = take_map(&mut self.ebpf, name);
        map.and_then(M::try_from).cannot(format_args!("open the map {name}"))
    }

    fn fill_blocks(&mut self, blocks: &MemoryBlocks) -> Result<(), MapError> {
        Window::map(self.map("BLOCK_NODES")?, 0, blocks.nodes.len())?
            .copy_from_slice(&blocks.nodes);
        Ok(())
    }

    fn admit(&mut self, pids: &[u32]) -> Result<(), MapError> {
        let mut bits = Array::<_, u64>::try_from(self.map("PIDS")?)?;
        for (word, mask) in pids.iter().copied().map(pid_bit) {
            bits.set(word, bits.get(&word, 0)? | mask, 0)?;
        }
        Ok(())
    }

    fn map(&mut self, name: &str) -> Result<&mut Map, MapError> {
        self.ebpf.map_mut(name).ok_or_else(|| MapError::InvalidName { name: name.into() })
    }

    fn program<'a, P>(&'a mut self, name: &str) -> Result<P>
    where
        P: TryFrom<&'a mut aya::programs::Program, Error = ProgramError>,
    {
        let program = self.ebpf.program_mut(name);
        let program =
            program.ok_or_else(|| Kind::Failed.because(format!("the object lacks {name}")))?;
        program.try_into().cannot(format_args!("use {name}"))
    }

    fn hook(&mut self, host: &Host, name: &str, tracepoint: &str) -> Result<()> {
        let program: &mut RawTracePoint = self.program(name)?;
        program.load().refused(host, "load a hook")?;
        program.attach(tracepoint).refused(host, &format!("attach to {tracepoint}")).map(drop)
    }

    /// Each entry point is verified when it is first needed.
    pub fn entry_point(&mut self, host: &Host, program: Program) -> Result<BorrowedFd<'_>> {
        let suffix = if self.config.spots.spot_bits == 0 { "" } else { "_at" };
        let program: &mut PerfEvent = self.program(&format!("{}{suffix}", program.symbol()))?;
        if program.fd().is_err() {
            program.load().refused(host, "load the kernel program")?;
        }
        Ok(program.fd().cannot("use the kernel program")?.as_fd())
    }

    /// Takes out all that has been counted.
    pub fn drain(&mut self, with_spots: bool) -> Result<Drained> {
        self.logger.flush();
        self.tables.drain(with_spots).cannot("drain the kernel's tables")
    }

    pub fn cpu_counts(&self) -> Result<CpuCounts> {
        let read = || {
            let map = self.ebpf.map("CPU_COUNTS").ok_or(MapError::ElementNotFound)?;
            PerCpuArray::<_, [u64; 2]>::try_from(map)?.get(&0, 0)
        };
        let per_cpu = read().cannot("read the program's counters")?;
        let counts = per_cpu.iter().map(|&words| bytemuck::must_cast::<_, CpuCounts>(words));
        Ok(counts.fold(CpuCounts::default(), |sum, cpu| CpuCounts {
            runs: sum.runs + cpu.runs,
            not_memory: sum.not_memory + cpu.not_memory,
        }))
    }
}

trait Refused<T> {
    /// Like [`Context::cannot`], with the diagnosis of a failed `bpf` system call.
    fn refused(self, host: &Host, action: &str) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Refused<T> for Result<T, E> {
    fn refused(self, host: &Host, action: &str) -> Result<T> {
        let first = self.as_ref().err().map(|error| error as &dyn std::error::Error);
        let errno = std::iter::successors(first, |error| error.source())
            .find_map(|error| Errno::from_io_error(error.downcast_ref()?));
        self.cannot(action).map_err(|error| {
            // A verifier's log runs to megabytes, and says why in its last lines.
            log::debug!("{error}");
            let lines: Vec<_> = error.cause.lines().collect();
            let error = match lines[..] {
                [first, .., a, b, c, d] => Kind::Failed
                    .because([first, a, b, c, d].join("\n"))
                    .remedy("Please report this, with the output of -v."),
                _ => error,
            };
            diagnosis::bpf_refused(host, error, errno)
        })
    }
}
