//! Follows what processes map: from `/proc` for those that are there, then from the kernel's
//! records of each fork, exec and mmap.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use rustix::time::{ClockId, clock_gettime};

use crate::{
    diagnosis,
    error::{Context, Result},
    host::{self, Host},
    pmu::{Counter, Records},
    recording,
    symbols::Finder,
    tasks::{Change, MappedFile, Mapping},
    views::number::count_of,
};

/// With 4 KiB pages, about 5,000 records.
const RING_PAGES: usize = 128;

pub struct Sideband {
    rings: Vec<Records>,
    /// Read, and not yet due.
    pending: Vec<(u64, Change)>,
    lost: u64,
    unreadable: u64,
}

/// On the clock of the records and of the kernel program.
pub fn now() -> u64 {
    let time = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Sideband {
    /// `pids` are the processes that are there already and matter, or `None` for all.
    pub fn start(host: &Host, finder: &mut Finder, pids: Option<&[u32]>) -> Result<Self> {
        let mut sideband = Self { rings: Vec::new(), pending: Vec::new(), lost: 0, unreadable: 0 };
        sideband.open(host, finder)?;
        let all = || {
            host::entries(&host.path("proc"))
                .iter()
                .filter_map(|(name, _)| name.parse().ok())
                .collect()
        };
        for pid in pids.map_or_else(all, <[u32]>::to_vec) {
            sideband.read_process(host, finder, pid);
            sideband.read(finder);
        }
        Ok(sideband)
    }

    /// Opens a ring on every CPU that is online, whichever are sampled, in place of any earlier.
    pub fn open(&mut self, host: &Host, finder: &mut Finder) -> Result<()> {
        let open = |cpu| match Counter::of_tasks(cpu) {
            // It has just gone offline.
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => None,
            Err(error) => {
                Some(Err(diagnosis::event_refused(host, "the records of mappings", &error)))
            }
            Ok(counter) => Some(
                Records::map(counter, RING_PAGES)
                    .cannot("map a ring buffer")
                    .map_err(diagnosis::ring_too_large),
            ),
        };
        let rings = host.online_cpus()?.iter().filter_map(open).collect::<Result<_>>()?;
        self.read(finder);
        self.rings = rings;
        Ok(())
    }

    fn read_process(&mut self, host: &Host, finder: &mut Finder, pid: u32) {
        let maps = fs::read(host.path(format!("proc/{pid}/maps")));
        self.unreadable += u64::from(
            maps.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied),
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
        for ring in &mut self.rings {
            let (changes, lost) = recording::live_changes(&ring.take());
            self.lost += lost;
            for (time, mut change) in changes {
                match &mut change {
                    Change::Mapped { pid, mapping } => {
                        finder.prepare(
                            *pid,
                            mapping,
                            SystemTime::now() - Duration::from_nanos(now().saturating_sub(time)),
                        );
                    }
                    Change::Named { task, by_exec: true, .. } => drop(finder.root_of(task.pid)),
                    _ => {}
                }
                self.pending.push((time, change));
            }
        }
    }

    /// The changes up to `time`, in order.
    pub fn take_until(&mut self, time: u64) -> Vec<(u64, Change)> {
        self.pending.sort_by_key(|&(time, _)| time);
        let later = self.pending.split_off(self.pending.partition_point(|&(at, _)| at <= time));
        std::mem::replace(&mut self.pending, later)
    }

    pub fn notes(&self) -> Vec<String> {
        let notes = [
            (self.lost > 0).then(|| {
                format!(
                    "{} of forks and mappings were lost, so some addresses may be misnamed.",
                    count_of(self.lost, "record")
                )
            }),
            (self.unreadable > 0).then(|| {
                format!(
                    "The mappings of {} could not be read; that takes root.",
                    count_of(self.unreadable, "process")
                )
            }),
        ];
        notes.into_iter().flatten().collect()
    }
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
