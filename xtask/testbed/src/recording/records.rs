//! Events, and the records whose layout depends on them.

#[allow(clippy::wildcard_imports, reason = "it takes nearly every field's bit")]
use perf_event_open_sys::bindings::*;

use super::{ATTR_BYTES, Bytes};

/// What fills the fields that a reader must skip. As `data_src` it is a load from remote DRAM.
const FILLER: u64 = 0x3a_6810_0042;

/// A sampling event at 4000 Hz.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "they are those of `perf_event_attr`")]
pub struct Event {
    pub name: &'static str,
    pub pmu: u32,
    pub config: u64,
    pub config1: u64,
    pub precise: bool,
    pub fields: u32,
}

impl Event {
    /// Skylake's, with the fields that `perf mem record -a` asks for.
    pub const LOADS: Self = Self {
        name: "cpu/mem-loads,ldlat=3/P",
        pmu: 4,
        config: 0x1cd,
        config1: 3,
        precise: true,
        fields: PERF_SAMPLE_IDENTIFIER
            | PERF_SAMPLE_IP
            | PERF_SAMPLE_TID
            | PERF_SAMPLE_TIME
            | PERF_SAMPLE_ADDR
            | PERF_SAMPLE_CPU
            | PERF_SAMPLE_PERIOD
            | PERF_SAMPLE_DATA_SRC
            | PERF_SAMPLE_WEIGHT_STRUCT,
    };
    /// Skylake's.
    pub const STORES: Self =
        Self { name: "cpu/mem-stores/P", config: 0x82d0, config1: 0, ..Self::LOADS };
    /// Zen 4's.
    pub const IBS: Self =
        Self { name: "ibs_op//", pmu: 11, config: 0, config1: 0, precise: false, ..Self::LOADS };

    /// With more fields.
    pub const fn with(self, fields: u32) -> Self {
        Self { fields: self.fields | fields, ..self }
    }

    /// With fewer.
    pub const fn without(self, fields: u32) -> Self {
        Self { fields: self.fields & !fields, ..self }
    }

    pub(super) fn write_attr<'a>(&self, bytes: &'a mut Bytes) -> &'a mut Bytes {
        // mmap, comm, freq, task, mmap_data, sample_id_all, mmap2, and precise_ip=3.
        let flags = [8, 9, 10, 13, 17, 18, 23].iter().map(|bit| 1 << bit).sum::<u64>()
            | (u64::from(self.precise) * (3 << 15));
        let flags = if bytes.big_endian { flags.reverse_bits() } else { flags };
        let read_format =
            PERF_FORMAT_GROUP | PERF_FORMAT_ID | PERF_FORMAT_LOST | PERF_FORMAT_TOTAL_TIME_ENABLED;
        let branches = if self.fields & PERF_SAMPLE_BRANCH_STACK == 0 {
            0
        } else {
            PERF_SAMPLE_BRANCH_ANY | PERF_SAMPLE_BRANCH_HW_INDEX
        };
        bytes.halves(&[self.pmu, ATTR_BYTES as u32]);
        bytes.words(&[
            self.config,
            4000,
            self.fields.into(),
            read_format.into(),
            flags,
            0,
            self.config1,
            0,
        ]);
        bytes.words(&[branches.into(), 0b111, 0, 0b11, 0, 0, 0])
    }

    pub(super) fn write_trailer(&self, bytes: &mut Bytes, time: u64) {
        let id = (time > 0).into();
        let fields = [
            (PERF_SAMPLE_TID, 0),
            (PERF_SAMPLE_TIME, time),
            (PERF_SAMPLE_ID, id),
            (PERF_SAMPLE_STREAM_ID, id),
            (PERF_SAMPLE_CPU, 0),
            (PERF_SAMPLE_IDENTIFIER, id),
        ];
        for (_, word) in fields.into_iter().filter(|(field, _)| self.fields & field != 0) {
            bytes.words(&[word]);
        }
    }

    pub(super) fn write_sample(&self, bytes: &mut Bytes, id: u64, sample: &Sample<'_>) {
        let mut field = |field: u32, write: &dyn Fn(&mut Bytes) -> &mut Bytes| {
            if self.fields & field != 0 {
                write(bytes);
            }
        };
        let (latency, user) = (u64::from(sample.latency), !sample.in_kernel);
        field(PERF_SAMPLE_IDENTIFIER, &|out| out.words(&[id]));
        field(PERF_SAMPLE_IP, &|out| out.words(&[sample.ip]));
        field(PERF_SAMPLE_TID, &|out| out.halves(&sample.task));
        field(PERF_SAMPLE_TIME, &|out| out.words(&[sample.time]));
        field(PERF_SAMPLE_ADDR, &|out| out.words(&[sample.address]));
        field(PERF_SAMPLE_ID, &|out| out.words(&[id]));
        field(PERF_SAMPLE_STREAM_ID, &|out| out.words(&[id]));
        field(PERF_SAMPLE_CPU, &|out| out.halves(&[sample.cpu, 0]));
        field(PERF_SAMPLE_PERIOD, &|out| out.words(&[sample.period]));
        field(PERF_SAMPLE_READ, &|out| out.words(&[1, FILLER, sample.time, id, 0]));
        field(PERF_SAMPLE_CALLCHAIN, &|out| {
            let context = if user { PERF_CONTEXT_USER } else { PERF_CONTEXT_KERNEL };
            out.words(&[sample.callers.len() as u64 + 2, context, sample.ip]).words(sample.callers)
        });
        field(PERF_SAMPLE_RAW, &|out| out.halves(&[12, 0]).words(&[FILLER]));
        field(PERF_SAMPLE_BRANCH_STACK, &|out| out.words(&[2]).words(&[FILLER; 7]));
        field(PERF_SAMPLE_REGS_USER, &|out| {
            out.words(if user { &[2, FILLER, FILLER, FILLER] } else { &[0] })
        });
        field(PERF_SAMPLE_STACK_USER, &|out| {
            out.words(if user { &[16, FILLER, FILLER, 8] } else { &[0] })
        });
        field(PERF_SAMPLE_WEIGHT, &|out| out.words(&[latency]));
        field(PERF_SAMPLE_WEIGHT_STRUCT, &|out| out.words(&[latency | 7 << 32 | 9 << 48]));
        field(PERF_SAMPLE_DATA_SRC, &|out| out.words(&[sample.data_src]));
        field(PERF_SAMPLE_TRANSACTION, &|out| out.words(&[FILLER]));
        field(PERF_SAMPLE_REGS_INTR, &|out| out.words(&[2, FILLER, FILLER]));
        field(PERF_SAMPLE_PHYS_ADDR, &|out| out.words(&[sample.physical]));
        field(PERF_SAMPLE_CGROUP, &|out| out.words(&[sample.cgroup]));
        field(PERF_SAMPLE_DATA_PAGE_SIZE, &|out| out.words(&[sample.page_size]));
    }
}

/// What a sample can say. `task` is `[pid, tid]`.
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs, reason = "they are the fields of a sample")]
pub struct Sample<'a> {
    pub task: [u32; 2],
    pub time: u64,
    pub cpu: u32,
    pub in_kernel: bool,
    pub ip: u64,
    pub callers: &'a [u64],
    pub address: u64,
    pub physical: u64,
    pub page_size: u64,
    pub period: u64,
    pub latency: u16,
    pub data_src: u64,
    pub cgroup: u64,
}

/// A range of a process's addresses.
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs, reason = "they are the fields of the record")]
pub struct Mapping<'a> {
    pub start: u64,
    pub size: u64,
    pub offset: u64,
    pub inode: u64,
    pub path: &'a str,
    pub executable: bool,
    pub shared: bool,
}

impl Mapping<'_> {
    pub(super) fn misc(&self) -> u32 {
        PERF_RECORD_MISC_USER | if self.executable { 0 } else { PERF_RECORD_MISC_MMAP_DATA }
    }

    pub(super) fn write<'a>(&self, bytes: &'a mut Bytes) -> &'a mut Bytes {
        let protection =
            libc::PROT_READ | if self.executable { libc::PROT_EXEC } else { libc::PROT_WRITE };
        let flags = if self.shared { libc::MAP_SHARED } else { libc::MAP_PRIVATE };
        bytes
            .words(&[self.start, self.size, self.offset])
            .halves(&[0, (self.inode > 0).into()])
            .words(&[self.inode, 0]);
        bytes.halves(&[protection, flags].map(i32::cast_unsigned)).text(self.path)
    }
}
