//! A made-up recording of Arm's SPE, from one thread on a Neoverse N1.

use std::io::{Seek, Write};

use perf_event_open_sys::bindings as sys;

use super::{Event, Style, Writer};
use crate::pmu::{NEOVERSE, Record, mix};

/// The thread.
pub const TID: u32 = 77;
const RECORD_BYTES: usize = 64;
const RECORDS_PER_PAYLOAD: usize = 32_768;
pub(super) const EVENT: Event = Event {
    name: "arm_spe_0/ts_enable=1,load_filter=1,store_filter=1/",
    pmu: 12,
    config: 1 | 3 << 33,
    config1: 0,
    precise: false,
    fields: sys::PERF_SAMPLE_IDENTIFIER
        | sys::PERF_SAMPLE_IP
        | sys::PERF_SAMPLE_TID
        | sys::PERF_SAMPLE_TIME
        | sys::PERF_SAMPLE_CPU
        | sys::PERF_SAMPLE_DATA_SRC,
};

/// Writes that many records of the kinds in [`NEOVERSE`].
pub fn write<W: Write + Seek>(out: W, records: usize) -> W {
    let mut file = start(out, Style::default());
    let records: Vec<_> = (1_001_000..)
        .step_by(1000)
        .zip(mix(NEOVERSE, records, 1))
        .map(|(time, (_, access))| (time, access))
        .collect();
    for (index, records) in records.chunks(RECORDS_PER_PAYLOAD).enumerate() {
        payload(&mut file, 0, index * RECORDS_PER_PAYLOAD, records);
    }
    file.finish()
}

/// A recording that has named its thread.
pub fn start<W: Write + Seek>(out: W, style: Style) -> Writer<W> {
    let mut file = Writer::new(out, style, &[EVENT]);
    // A tick is a nanosecond.
    file.own_record(79, |body| body.words(&[0, 1, 0, 0, 0, 1]), &[]);
    file.own_record(70, |body| body.halves(&[4, 0]).words(&[EVENT.pmu.into(), 1]), &[]);
    file.name(0, [TID; 2], "traced", false);
    file
}

/// The `records` of `cpu` with their times, after `earlier` ones, and the end of a round.
pub fn payload<W: Write + Seek>(
    file: &mut Writer<W>,
    cpu: u32,
    earlier: usize,
    records: &[(u64, Record)],
) {
    let mut payload = Vec::new();
    for &(time, access) in records {
        let (word, end) = (access.data_src, payload.len() + RECORD_BYTES);
        let source = (word >> 40 & 1 == 0).then_some((0x43, word >> 32));
        let packets = [
            (0xb0, 0x8000_0000_0040_1000),
            (0x65, TID.into()),
            (0x49, word >> 40),
            (0x52, word),
            (0x98, access.latency.into()),
            (0xb2, time * 8),
        ];
        for (header, value) in packets.into_iter().chain(source).chain([(0x71, time)]) {
            payload.push(header);
            payload.extend(&u64::to_le_bytes(value)[..1 << (header >> 4 & 3)]);
        }
        payload.resize(end, 0);
    }
    let head =
        [payload.len() as u64, (earlier * RECORD_BYTES) as u64, records[records.len() - 1].0];
    file.own_record(71, |body| body.words(&head).halves(&[cpu, u32::MAX, cpu, 0]), &payload);
    file.round();
}
