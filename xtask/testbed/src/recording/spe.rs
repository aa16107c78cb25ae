//! A made-up recording of Arm's SPE, from one thread on a Neoverse N1.

use std::io::{Seek, Write};

use perf_event_open_sys::bindings as sys;

use super::{Event, Style, Writer};
use crate::pmu::{NEOVERSE, mix};

const TID: u32 = 77;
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
    let mut file = Writer::new(out, Style::default(), &[EVENT]);
    // A tick is a nanosecond.
    file.own_record(79, |body| body.words(&[0, 1, 0, 0, 0, 1]), &[]);
    file.own_record(70, |body| body.halves(&[4, 0]).words(&[EVENT.pmu.into(), 1]), &[]);
    file.name(0, [TID; 2], "traced", false);
    let (mut time, mut offset) = (1_000_000, 0);
    for accesses in mix(NEOVERSE, records, 1).chunks(RECORDS_PER_PAYLOAD) {
        let mut payload = Vec::new();
        for (_, access) in accesses {
            time += 1000;
            let (word, end) = (access.data_src, payload.len() + 64);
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
        file.own_record(
            71,
            |body| body.words(&[payload.len() as u64, offset, time]).halves(&[0, u32::MAX, 0, 0]),
            &payload,
        );
        offset += payload.len() as u64;
        file.round();
    }
    file.finish()
}
