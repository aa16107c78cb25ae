//! Puts SPE's packets together into records. A packet is a header byte and 1, 2, 4 or 8 bytes.

use memsrc_common::Op;

const ADDRESS_BITS: u64 = (1 << 56) - 1;
/// A prefix, a header and a word.
const LONGEST_PACKET: usize = 10;

/// One sampled operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// `None` if it did not touch memory.
    pub op: Option<Op>,
    pub atomic: bool,
    pub ip: u64,
    pub in_kernel: bool,
    pub address: u64,
    pub latency: u32,
    pub events: u64,
    pub source: Option<u16>,
    /// Only if the kernel was built to put it there.
    pub tid: Option<u32>,
    pub ticks: Option<u64>,
}

/// Takes a stream in pieces that may end anywhere.
#[derive(Default)]
pub struct Packets {
    record: Record,
    /// The start of a packet whose end is in the next piece.
    partial: Vec<u8>,
    is_broken: bool,
    /// Records that had a byte in them that starts no packet.
    pub broken: u64,
}

impl Packets {
    pub fn decode(&mut self, mut bytes: &[u8], mut each: impl FnMut(&Record)) {
        if !self.partial.is_empty() {
            let (known, mut joined) = (self.partial.len(), std::mem::take(&mut self.partial));
            joined.extend(bytes.iter().take(LONGEST_PACKET));
            match self.packet(&joined, &mut each) {
                Some(length) => bytes = &bytes[length - known..],
                None => return self.partial = joined,
            }
        }
        while let Some(length) = self.packet(bytes, &mut each) {
            bytes = &bytes[length..];
        }
        self.partial.extend(bytes);
    }

    /// The broken records of a stream that has ended, with one that was cut off.
    pub fn unusable(self) -> u64 {
        self.broken + u64::from(self.record != Record::default() || !self.partial.is_empty())
    }

    /// Takes the first packet if all of it is there, and returns its length.
    #[inline(always)]
    #[expect(clippy::inline_always, reason = "a call costs more than a packet")]
    #[expect(clippy::cast_possible_truncation, reason = "each is as wide as its packet")]
    fn packet(&mut self, bytes: &[u8], each: &mut impl FnMut(&Record)) -> Option<usize> {
        let (high_index, header, start) = match *bytes {
            [0, ..] => return Some(padding(bytes)),
            [prefix @ 0x20..=0x23, header, ..] => (prefix & 3, header, 2),
            [0x20..=0x23] | [] => return None,
            [header, ..] => (0, header, 1),
        };
        if header < 0x40 {
            // After a prefix, 0 asks for alignment, which is made of padding.
            match header {
                1 => self.end(each),
                _ => self.is_broken |= header != 0,
            }
            return Some(start);
        }
        let (record, mut length) = (&mut self.record, start);
        // Called in each arm, where the size is a constant that the next packet need not wait for.
        let mut payload = || {
            let size = 1 << (header >> 4 & 3);
            length += size;
            little_endian(bytes.get(start..)?, size)
        };
        match (header, high_index) {
            (0xb0, 0) => {
                let value = payload()?;
                // Its top bits are the exception level.
                record.in_kernel = value >> 61 & 3 != 0;
                record.ip = value & ADDRESS_BITS | if record.in_kernel { !ADDRESS_BITS } else { 0 };
            }
            // The top byte is a tag.
            (0xb2, 0) => record.address = (payload()?.cast_signed() << 8 >> 8).cast_unsigned(),
            (0x98, 0) => record.latency = payload()? as u32,
            (0x49, _) => {
                let value = payload()?;
                record.op = Some(if value & 1 == 0 { Op::Load } else { Op::Store });
                record.atomic = value & 0xe2 == 2 && value & 0b1100 != 0;
            }
            (0x42 | 0x52 | 0x62 | 0x72, _) => record.events = payload()?,
            (0x43 | 0x53, _) => record.source = Some(payload()? as u16),
            (0x64 | 0x65, _) => record.tid = Some(payload()? as u32),
            (0x71, _) => {
                record.ticks = Some(payload()?);
                self.end(each);
            }
            // Later versions add packets, which say their size in the same way.
            _ => _ = payload()?,
        }
        Some(length)
    }

    fn end(&mut self, each: &mut impl FnMut(&Record)) {
        let record = std::mem::take(&mut self.record);
        if std::mem::take(&mut self.is_broken) { self.broken += 1 } else { each(&record) }
    }
}

/// The number in the first `size` of `bytes`, if there are that many.
#[inline]
fn little_endian(bytes: &[u8], size: usize) -> Option<u64> {
    Some(match bytes.first_chunk() {
        Some(word) => u64::from_le_bytes(*word) & u64::MAX >> (64 - 8 * size),
        None => {
            bytes.get(..size)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
        }
    })
}

/// The zeros that `bytes` start with, up to 32 and at least one.
#[inline]
fn padding(bytes: &[u8]) -> usize {
    let zeros = |word: &[u8; 16]| u128::from_le_bytes(*word).trailing_zeros() as usize / 8;
    match bytes.as_chunks().0 {
        [first, second, ..] if zeros(first) == 16 => 16 + zeros(second),
        [first, ..] => zeros(first),
        [] => 1,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn records(pieces: &[&[u8]]) -> (Vec<Record>, u64) {
        let (mut packets, mut records) = (Packets::default(), Vec::new());
        for piece in pieces {
            packets.decode(piece, |record| records.push(*record));
        }
        (records, packets.broken)
    }

    /// The values of a record that an Ampere Altra wrote.
    #[test]
    fn a_load_from_another_cluster() {
        let bytes = b"\x49\x00\x52\x1e\x03\x99\x51\x01\x98\xf5\x01\xb2\x50\x9e\xd7\xf1\x3e\x40\xff\x00\x9a\x01\x00\x43\x0c\x00\x00\x71\xb3\x9a\xe9\xbd\x3e\x07\x00\x00";
        let expected = Record {
            op: Some(Op::Load),
            address: 0xffff_403e_f1d7_9e50,
            latency: 501,
            events: 0x31e,
            source: Some(12),
            ticks: Some(0x73e_bde9_9ab3),
            ..Record::default()
        };
        assert_eq!(records(&[bytes]), (vec![expected], 0));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_bytes_decode_the_same_wherever_they_are_cut(bytes in prop::collection::vec(prop_oneof![any::<u8>(), Just(1), Just(0x20), Just(0)], 0..200), size in 1..12_usize) {
            prop_assert_eq!(records(&bytes.chunks(size).collect::<Vec<_>>()), records(&[&bytes]));
        }
    }
}
