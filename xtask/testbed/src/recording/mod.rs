//! Writes made-up perf.data files, in the forms and sizes that the VM cannot record.
#![expect(clippy::cast_possible_truncation, reason = "sizes here are small")]

mod records;
pub mod spe;

use std::io::{Seek, SeekFrom, Write};

use perf_event_open_sys::bindings as sys;
pub use records::{Event, Mapping, Sample};

const HEADER_BYTES: usize = 104;
const ATTR_BYTES: usize = 128;
const PACKED_BYTES: usize = 60_000;

/// How a file is written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// In the other byte order.
    pub big_endian: bool,
    /// By a 32-bit perf.
    pub narrow: bool,
    /// As `perf record -o -` writes.
    pub pipe: bool,
    /// The type of record that holds compressed ones: 81 or 83.
    pub compressed: Option<u32>,
}

/// Numbers and strings in a file's byte order.
#[derive(Clone, Default)]
pub struct Bytes {
    big_endian: bool,
    bytes: Vec<u8>,
}

impl Bytes {
    /// Appends the low `size` bytes of `value`.
    pub fn number(&mut self, size: usize, value: u64) -> &mut Self {
        if self.big_endian {
            self.raw(&value.to_be_bytes()[8 - size..])
        } else {
            self.raw(&value.to_le_bytes()[..size])
        }
    }

    /// Appends 64-bit numbers.
    pub fn words(&mut self, words: &[u64]) -> &mut Self {
        words.iter().fold(self, |bytes, &word| bytes.number(8, word))
    }

    /// Appends 32-bit numbers.
    pub fn halves(&mut self, halves: &[u32]) -> &mut Self {
        halves.iter().fold(self, |bytes, &half| bytes.number(4, half.into()))
    }

    /// Appends bytes as they are.
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend(bytes);
        self
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.raw(text.as_bytes()).raw(&[0; 8][text.len() % 8..])
    }

    fn string(&mut self, text: &str) -> &mut Self {
        self.halves(&[(text.len() + 1).next_multiple_of(8) as u32]).text(text)
    }

    fn record(&mut self, kind: u32, misc: u32, body: impl FnOnce(&mut Self)) {
        let start = self.bytes.len();
        body(self.halves(&[kind]).number(2, misc.into()).number(2, 0));
        let size = u16::try_from(self.bytes.len() - start).unwrap();
        let size = if self.big_endian { size.to_be_bytes() } else { size.to_le_bytes() };
        self.bytes[start + 6..start + 8].copy_from_slice(&size);
    }
}

/// A file that is being written. Event N has the id N + 1.
pub struct Writer<W> {
    out: W,
    style: Style,
    events: Vec<Event>,
    cpuid: &'static str,
    pending: Bytes,
    packer: zstd::stream::write::Encoder<'static, Vec<u8>>,
}

impl<W: Write + Seek> Writer<W> {
    /// Starts a file from a machine of two nodes, with CPUs 0-3 and 4-7.
    pub fn new(out: W, style: Style, events: &[Event]) -> Self {
        let uses = |other: Event| events.iter().any(|event| event.pmu == other.pmu);
        let mut writer = Self {
            out,
            style,
            events: events.into(),
            cpuid: if uses(Event::IBS) {
                "AuthenticAMD,25,17,1"
            } else if uses(spe::EVENT) {
                "0x00000000413fd0c1"
            } else {
                "GenuineIntel,6,85,4"
            },
            pending: Bytes { big_endian: style.big_endian, bytes: Vec::new() },
            packer: zstd::Encoder::new(Vec::new(), 1).unwrap(),
        };
        let start = writer.start(0);
        writer.out.write_all(&start.bytes).unwrap();
        writer
    }

    fn bytes(&self) -> Bytes {
        Bytes { big_endian: self.style.big_endian, bytes: Vec::new() }
    }

    fn data_offset(&self) -> u64 {
        (HEADER_BYTES + self.events.len() * (8 + ATTR_BYTES + 16)) as u64
    }

    fn start(&self, data_size: u64) -> Bytes {
        let mut bytes = self.bytes();
        bytes.words(&[u64::from_le_bytes(*b"PERFILE2")]);
        let events = || (1..).zip(&self.events);
        if self.style.pipe {
            bytes.words(&[16]);
            events().for_each(|(id, event)| {
                bytes.record(64, 0, |body| _ = event.write_attr(body).words(&[id]));
            });
            for (feature, section) in self.features() {
                bytes.record(80, 0, |body| {
                    _ = body
                        .words(&[feature])
                        .raw(&section.bytes)
                        .raw(&[0; 8][section.bytes.len() % 8..]);
                });
            }
            return bytes;
        }
        let (header, attr, count) =
            (HEADER_BYTES as u64, ATTR_BYTES as u64 + 16, self.events.len() as u64);
        bytes.words(&[
            header,
            attr,
            header + 8 * count,
            attr * count,
            self.data_offset(),
            data_size,
            0,
            0,
        ]);
        let features = self.features().iter().map(|(feature, _)| 1 << feature).sum();
        bytes.number(if self.style.narrow { 4 } else { 8 }, features).bytes.resize(HEADER_BYTES, 0);
        events().for_each(|(id, _)| _ = bytes.words(&[id]));
        events().for_each(|(id, event)| {
            _ = event.write_attr(&mut bytes).words(&[header + 8 * (id - 1), 8]);
        });
        bytes
    }

    fn features(&self) -> Vec<(u64, Bytes)> {
        let section = |feature, write: &dyn Fn(&mut Bytes) -> &mut Bytes| {
            (feature, write(&mut self.bytes()).clone())
        };
        let mut features = vec![
            section(3, &|bytes| bytes.string("made-up")),
            section(4, &|bytes| bytes.string("6.12.0")),
            section(6, &|bytes| bytes.string("x86_64")),
            section(7, &|bytes| bytes.halves(&[8, 8])),
            section(9, &|bytes| bytes.string(self.cpuid)),
            section(12, &|bytes| {
                let start = bytes.halves(&[self.events.len() as u32, ATTR_BYTES as u32]);
                (1..).zip(&self.events).fold(start, |bytes, (id, event)| {
                    event.write_attr(bytes).halves(&[1]).string(event.name).words(&[id])
                })
            }),
            section(14, &|bytes| {
                bytes
                    .halves(&[2, 0])
                    .words(&[1, 1])
                    .string("0-3")
                    .halves(&[1])
                    .words(&[1, 1])
                    .string("4-7")
            }),
            section(16, &|bytes| {
                bytes
                    .halves(&[3, 4])
                    .string("cpu")
                    .halves(&[spe::EVENT.pmu])
                    .string("arm_spe_0")
                    .halves(&[Event::IBS.pmu])
                    .string("ibs_op")
            }),
        ];
        features.extend(
            self.style
                .compressed
                .map(|_| section(27, &|bytes| bytes.halves(&[0, 1, 1, 4, 4 << 20]))),
        );
        features
    }

    /// Any record of the kernel's but a sample. It gets the first event's trailer.
    pub fn record(
        &mut self,
        kind: u32,
        misc: u32,
        time: u64,
        body: impl FnOnce(&mut Bytes) -> &mut Bytes,
    ) {
        self.pending.record(kind, misc, |bytes| self.events[0].write_trailer(body(bytes), time));
    }

    /// One of perf's own records, with a payload that its size does not count.
    pub fn own_record(
        &mut self,
        kind: u32,
        body: impl FnOnce(&mut Bytes) -> &mut Bytes,
        payload: &[u8],
    ) {
        self.flush();
        let mut bytes = self.bytes();
        bytes.record(kind, 0, |bytes| _ = body(bytes));
        self.out.write_all(&bytes.raw(payload).bytes).unwrap();
    }

    /// Says that every ring buffer has been read once more.
    pub fn round(&mut self) {
        self.own_record(68, |bytes| bytes, &[]);
    }

    /// A new thread or process, as `[pid, tid]`.
    pub fn fork(&mut self, time: u64, [pid, tid]: [u32; 2], [ppid, ptid]: [u32; 2]) {
        self.record(sys::PERF_RECORD_FORK, 0, time, |body| {
            body.halves(&[pid, ppid, tid, ptid]).words(&[time])
        });
    }

    /// A task gets a name, by an exec or not.
    pub fn name(&mut self, time: u64, task: [u32; 2], name: &str, exec: bool) {
        let misc = if exec { sys::PERF_RECORD_MISC_COMM_EXEC } else { 0 };
        self.record(sys::PERF_RECORD_COMM, misc, time, |body| body.halves(&task).text(name));
    }

    /// A cgroup that was there from the start.
    pub fn cgroup(&mut self, id: u64, path: &str) {
        self.record(sys::PERF_RECORD_CGROUP, 0, 0, |body| body.words(&[id]).text(path));
    }

    /// A process maps something.
    pub fn map(&mut self, time: u64, pid: u32, mapping: &Mapping<'_>) {
        self.record(sys::PERF_RECORD_MMAP2, mapping.misc(), time, |body| {
            mapping.write(body.halves(&[pid, pid]))
        });
    }

    /// A sample of the event with that index.
    pub fn sample(&mut self, event: usize, sample: &Sample<'_>) {
        let mode = if sample.in_kernel {
            sys::PERF_RECORD_MISC_KERNEL
        } else {
            sys::PERF_RECORD_MISC_USER
        };
        self.pending.record(sys::PERF_RECORD_SAMPLE, mode, |body| {
            self.events[event].write_sample(body, event as u64 + 1, sample);
        });
        if self.pending.bytes.len() > 1 << 19 {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if let (Some(kind), false) = (self.style.compressed, self.pending.bytes.is_empty()) {
            self.packer.write_all(&std::mem::take(&mut self.pending.bytes)).unwrap();
            self.packer.flush().unwrap();
            for part in std::mem::take(self.packer.get_mut()).chunks(PACKED_BYTES) {
                self.pending.record(kind, 0, |body| match kind {
                    81 => _ = body.raw(part),
                    _ => {
                        _ = body
                            .words(&[part.len() as u64])
                            .raw(part)
                            .raw(&[0; 8][part.len() % 8..]);
                    }
                });
            }
        }
        self.out.write_all(&self.pending.bytes).unwrap();
        self.pending.bytes.clear();
    }

    /// Stops as a perf that is killed does.
    pub fn abandon(mut self) -> W {
        self.flush();
        self.out
    }

    /// Ends the file.
    pub fn finish(mut self) -> W {
        self.flush();
        if !self.style.pipe {
            let (end, features) = (self.out.stream_position().unwrap(), self.features());
            let (mut table, mut sections) = (self.bytes(), self.bytes());
            for (_, section) in &features {
                table.words(&[
                    end + (16 * features.len() + sections.bytes.len()) as u64,
                    section.bytes.len() as u64,
                ]);
                sections.raw(&section.bytes);
            }
            let start = self.start(end - self.data_offset());
            self.out.write_all(&table.raw(&sections.bytes).bytes).unwrap();
            self.out.seek(SeekFrom::Start(0)).unwrap();
            self.out.write_all(&start.bytes).unwrap();
        }
        self.out
    }
}
