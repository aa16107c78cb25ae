//! Follows what processes map: from `/proc` for those that are there, then from the kernel's
//! records of each fork, exec and mmap.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use rustix::time::{ClockId, clock_gettime};

use crate::{
    diagnosis,
    error::{Context, Result},
    host::{self, Host},
    number::count_of,
    pmu::{Counter, Records, TaskRecords},
    profile::{Lost, Name},
    recording,
    symbols::Finder,
    tasks::{Change, MappedFile, Mapping, TaskId},
};

/// Each is for about 4,000 records. With SPE's buffer, the smaller stays within what a process
/// may lock for each CPU.
const RING_BYTES: usize = 128 << 10;
const RING_BYTES_WITH_MAPPINGS: usize = 512 << 10;
const GLIMPSE_INTERVAL: Duration = Duration::from_millis(2);

pub struct Sideband {
    host: Host,
    wanted: TaskRecords,
    /// Where the cgroup tree is, if tasks are to be placed in it.
    cgroups: Option<PathBuf>,
    rings: BTreeMap<u32, Records>,
    /// Read, and not yet due.
    pending: Vec<(u64, Change)>,
    lost: Lost,
    unreadable: u64,
}

/// On the clock of the records and of the kernel program.
pub fn now() -> u64 {
    let time = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Sideband {
    /// `pids` are the processes that are there already and matter, or `None` for all.
    pub fn start(
        finder: &mut Finder,
        pids: Option<&[u32]>,
        wanted: TaskRecords,
        cgroups: Option<PathBuf>,
    ) -> Result<Self> {
        let host = finder.host.clone();
        let all = || numbers_in(&host.path("proc"));
        let pids = pids.map_or_else(all, <[u32]>::to_vec);
        let mut sideband = Self {
            host,
            wanted,
            cgroups,
            rings: BTreeMap::new(),
            pending: Vec::new(),
            lost: Lost::default(),
            unreadable: 0,
        };
        sideband.open(finder)?;
        // A thread that has a CPU to itself may never be switched in.
        let glimpses = wanted.switches.then(|| sideband.glimpse_cpus()).transpose()?;
        for pid in pids {
            // The kernel program names the tasks itself.
            if !wanted.monotonic {
                sideband.read_threads(pid);
            }
            if wanted.mappings {
                sideband.read_mappings(finder, pid);
            }
            sideband.read(finder);
        }
        if glimpses.is_some() {
            std::thread::sleep(2 * GLIMPSE_INTERVAL);
        }
        Ok(sideband)
    }

    /// Opens a ring on every CPU that is online, whichever are sampled, in place of any earlier.
    pub fn open(&mut self, finder: &mut Finder) -> Result<()> {
        let bytes = if self.wanted.mappings { RING_BYTES_WITH_MAPPINGS } else { RING_BYTES };
        for cpu in self.host.online_cpus()?.iter() {
            let counter = match Counter::of_tasks(cpu, self.wanted) {
                // It has just gone offline.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => continue,
                opened => opened.map_err(|error| {
                    diagnosis::event_refused(&self.host, "the records of tasks", &error)
                })?,
            };
            let ring = Records::map(counter, bytes).cannot("map a ring buffer");
            let earlier = self.rings.insert(cpu, ring.map_err(diagnosis::ring_too_large)?);
            let records = earlier.map(|mut ring| ring.take()).unwrap_or_default();
            let changes = recording::live_changes(&records, cpu, &mut self.lost);
            self.prepare(finder, changes);
        }
        Ok(())
    }

    /// Has each CPU say in its ring who runs there, until the result is dropped.
    fn glimpse_cpus(&self) -> Result<Vec<Counter>> {
        let glimpse = |(&cpu, ring): (_, &Records)| {
            let clock = Counter::of_clock(cpu, GLIMPSE_INTERVAL)?;
            clock.share_ring(ring.counter())?;
            clock.enable().map(|()| clock)
        };
        let clocks = self.rings.iter().map(glimpse).collect::<io::Result<_>>();
        clocks.map_err(|error| diagnosis::event_refused(&self.host, "cpu-clock", &error))
    }

    /// Stops the records of context switches, which are many.
    pub fn forgo_switches(&mut self, finder: &mut Finder) -> Result<()> {
        if std::mem::take(&mut self.wanted.switches) { self.open(finder) } else { Ok(()) }
    }

    fn read_threads(&mut self, pid: u32) {
        for tid in numbers_in(&self.host.path(format!("proc/{pid}/task"))) {
            let stat = fs::read(self.host.path(format!("proc/{pid}/task/{tid}/stat")));
            let Some(name) = stat.as_deref().ok().and_then(name_in_stat) else { continue };
            let task = TaskId { pid, tid };
            self.pending.push((0, Change::Named { task, name, by_exec: false }));
            self.pending.extend(self.place(tid).map(|change| (0, change)));
        }
    }

    /// The cgroup that thread `tid` is in now.
    pub fn place(&self, tid: u32) -> Option<Change> {
        let tree = self.cgroups.as_ref()?;
        let cgroups = fs::read_to_string(self.host.path(format!("proc/{tid}/cgroup"))).ok()?;
        let path = cgroups.lines().find_map(|line| line.strip_prefix("0::/"))?;
        Some(Change::Placed { tid, cgroup: tree.join(path).metadata().ok()?.ino() })
    }

    fn read_mappings(&mut self, finder: &mut Finder, pid: u32) {
        let maps = fs::read(self.host.path(format!("proc/{pid}/maps")));
        self.unreadable += u64::from(
            maps.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied),
        );
        let time = SystemTime::now();
        for mut mapping in
            String::from_utf8_lossy(&maps.unwrap_or_default()).lines().filter_map(parse)
        {
            finder.prepare(pid, &mut mapping, time);
            self.pending.push((0, Change::Mapped { pid, mapping: mapping.into() }));
        }
    }

    /// Takes the new records, and opens their binaries while their processes may still live.
    pub fn read(&mut self, finder: &mut Finder) {
        let rings = self.rings.iter_mut();
        let changes: Vec<_> = rings
            .flat_map(|(cpu, ring)| recording::live_changes(&ring.take(), *cpu, &mut self.lost))
            .collect();
        self.prepare(finder, changes);
    }

    fn prepare(&mut self, finder: &mut Finder, changes: Vec<(u64, Change)>) {
        for (time, mut change) in changes {
            let mut placed = None;
            match &mut change {
                Change::Mapped { pid, mapping } => {
                    let age = if self.wanted.monotonic { now().saturating_sub(time) } else { 0 };
                    finder.prepare(*pid, mapping, SystemTime::now() - Duration::from_nanos(age));
                }
                Change::Named { task, by_exec: true, .. } if self.wanted.mappings => {
                    finder.root_of(task.pid);
                    placed = self.place(task.tid);
                }
                Change::Named { task, .. } | Change::Forked { child: task, .. } => {
                    placed = self.place(task.tid);
                }
                _ => {}
            }
            self.pending.extend([change].into_iter().chain(placed).map(|change| (time, change)));
        }
    }

    pub fn latest(&self) -> u64 {
        self.pending.iter().map(|&(time, _)| time).max().unwrap_or(0)
    }

    /// The changes that are due, in order.
    pub fn take(&mut self, is_due: impl Fn(u64, &Change) -> bool) -> Vec<(u64, Change)> {
        self.pending.sort_by_key(|&(time, _)| time);
        self.pending.extract_if(.., |(time, change)| is_due(*time, change)).collect()
    }

    pub fn notes(&self) -> Vec<String> {
        let notes = [
            (self.lost.overrun > 0).then(|| {
                format!(
                    "{} about tasks were lost, so some samples may be misnamed.",
                    count_of(self.lost.overrun, "record")
                )
            }),
            (self.unreadable > 0).then(|| {
                format!(
                    "The mappings of {} could not be read. That takes root, and a few keep even root out.",
                    count_of(self.unreadable, "process")
                )
            }),
        ];
        notes.into_iter().flatten().collect()
    }
}

fn numbers_in(folder: &Path) -> Vec<u32> {
    host::entries(folder).iter().filter_map(|(name, _)| name.parse().ok()).collect()
}

/// From `tid (name) state …`.
fn name_in_stat(stat: &[u8]) -> Option<Name> {
    let start = stat.iter().position(|&byte| byte == b'(')? + 1;
    let end = stat.iter().rposition(|&byte| byte == b')')?;
    Some(stat.get(start..end)?.into())
}

/// `start-end rwxs offset major:minor inode path`.
fn parse(line: &str) -> Option<Mapping<MappedFile>> {
    let [range, access, offset, device, inode, path] = line.splitn(6, ' ').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let device = (hex(major)?.try_into().ok()?, hex(minor)?.try_into().ok()?);
    let file = MappedFile {
        path: path.trim_start().into(),
        device,
        inode: inode.parse().ok()?,
        ..MappedFile::default()
    };
    Some(Mapping::new(
        hex(start)?..hex(end)?,
        hex(offset)?,
        file,
        access.contains('x'),
        access.ends_with('s'),
    ))
}
