//! Cuts a stream of bytes into records, and unpacks those that are compressed. It holds two
//! buffers of a fixed size, whatever the stream says.

use std::io::{self, Read};

use zstd::stream::raw::{Decoder, Operation};

use super::{
    cursor::{ByteOrder, Cursor, Fault, Parsed},
    damaged,
};
use crate::error::{Context, Result};

const HEADER_BYTES: usize = 8;
/// Twice the longest record, and small enough to stay in the cache.
const BUFFER_BYTES: usize = 1 << 17;

/// Real recordings shrink at most a few hundred times, and far less if their records are short.
const MOST_BYTES_PER_PACKED_BYTE: u64 = 2000;
const MOST_RECORDS_PER_PACKED_BYTE: u64 = 8;
const PACKED_BYTES_FOR_FREE: u64 = 1 << 16;

/// The types of record that perf itself writes.
pub mod kind {
    pub const ATTR: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE_INFO: u32 = 70;
    pub const AUXTRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const TIME_CONV: u32 = 79;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
    /// No type comes near this, so what claims to have one is no record.
    pub const LIMIT: u32 = 1024;
    /// A piece of the payload of the record before.
    pub const PAYLOAD: u32 = LIMIT;
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: Cursor<'a>,
    /// Where in its file a piece of a payload is.
    pub offset: Option<u64>,
}

impl<'a> Record<'a> {
    /// The record at the start of `bytes` as far as it is there, and its whole size.
    #[inline]
    pub fn first(mut bytes: Cursor<'a>) -> Parsed<Option<(Self, usize)>> {
        let Ok(mut header) = bytes.take(HEADER_BYTES as u64) else { return Ok(None) };
        let (kind, misc, size) = (header.u32()?, header.u16()?, usize::from(header.u16()?));
        if size < HEADER_BYTES || !(1..kind::LIMIT).contains(&kind) {
            return Err(Fault::Damage("no record starts there"));
        }
        bytes.rest = bytes.rest.get(..size - HEADER_BYTES).unwrap_or(bytes.rest);
        Ok(Some((Self { kind, misc, body: bytes, offset: None }, size)))
    }

    /// How many bytes follow it that its size does not count.
    fn payload(mut self) -> Parsed<u64> {
        match self.kind {
            kind::AUXTRACE => self.body.u64(),
            kind::TRACING_DATA => self.body.u32().map(u64::from),
            _ => Ok(0),
        }
    }

    /// Its part of the compressed stream.
    fn packed(mut self) -> Option<Parsed<&'a [u8]>> {
        match self.kind {
            kind::COMPRESSED => Some(Ok(self.body.rest)),
            kind::COMPRESSED2 => {
                Some(self.body.u64().map(|size| self.body.take(size).unwrap_or(self.body).rest))
            }
            _ => None,
        }
    }
}

struct Buffer {
    bytes: Box<[u8]>,
    filled: usize,
    /// Where in the stream its first byte is.
    offset: u64,
    /// How much of a payload is still to come.
    skip: u64,
    order: ByteOrder,
}

impl Buffer {
    fn new(order: ByteOrder, offset: u64) -> Self {
        Self { bytes: vec![0; BUFFER_BYTES].into(), filled: 0, offset, skip: 0, order }
    }

    fn held(&self) -> &[u8] {
        &self.bytes[..self.filled]
    }

    /// Hands out every whole record. After a fault, the buffer starts at the record that had it.
    #[inline]
    fn drain(&mut self, mut each: impl FnMut(Record<'_>) -> Parsed<()>) -> Parsed<()> {
        let mut rest = &self.bytes[..self.filled];
        let mut walk = || loop {
            if self.skip > 0 {
                let skipped =
                    usize::try_from(self.skip).map_or(rest.len(), |skip| skip.min(rest.len()));
                each(Record {
                    kind: kind::PAYLOAD,
                    misc: 0,
                    body: self.order.read(&rest[..skipped]),
                    offset: Some(self.offset + (self.filled - rest.len()) as u64),
                })?;
                (rest, self.skip) = (&rest[skipped..], self.skip - skipped as u64);
            }
            let Some((record, size)) = Record::first(self.order.read(rest))? else { return Ok(()) };
            let Some(after) = rest.get(size..) else { return Ok(()) };
            self.skip = record.payload()?;
            each(record)?;
            rest = after;
        };
        let outcome = walk();
        let used = self.filled - rest.len();
        self.bytes.copy_within(used..self.filled, 0);
        (self.filled, self.offset) = (self.filled - used, self.offset + used as u64);
        outcome
    }
}

/// All compressed records of a file make one zstd stream, in which records lie across their ends.
struct Unpacker {
    decoder: Decoder<'static>,
    buffer: Buffer,
    packed: u64,
    records: u64,
}

impl Unpacker {
    fn new(order: ByteOrder) -> Result<Self> {
        let decoder = Decoder::new().cannot("start zstd")?;
        Ok(Self {
            decoder,
            buffer: Buffer::new(order, 0),
            packed: PACKED_BYTES_FOR_FREE,
            records: 0,
        })
    }

    fn unpack(
        &mut self,
        mut packed: &[u8],
        each: &mut impl FnMut(Record<'_>) -> Parsed<()>,
    ) -> Parsed<()> {
        self.packed += packed.len() as u64;
        loop {
            let room = &mut self.buffer.bytes[self.buffer.filled..];
            let status = self.decoder.run_on_buffers(packed, room);
            let status = status.or(Err(Fault::Damage("its compressed data does not unpack")))?;
            let more = status.bytes_written == room.len();
            packed = &packed[status.bytes_read..];
            self.buffer.filled += status.bytes_written;
            self.buffer.drain(|record| {
                self.records += 1;
                each(Record { offset: None, ..record })
            })?;
            if self.buffer.offset > self.packed * MOST_BYTES_PER_PACKED_BYTE
                || self.records > self.packed * MOST_RECORDS_PER_PACKED_BYTE
            {
                return Err(Fault::Damage(
                    "its compressed data unpacks to far more than any recording does",
                ));
            }
            if packed.is_empty() && !more {
                return Ok(());
            }
        }
    }
}

/// The records of one file.
pub struct Frames {
    name: String,
    input: Box<dyn Read + Send>,
    /// Where the header says that they end.
    end: Option<u64>,
    buffer: Buffer,
    unpacker: Option<Unpacker>,
    /// The zeros at its end, which a crash leaves where blocks were not yet written.
    zeros: u64,
}

impl Frames {
    /// `input` stands at `start`.
    pub fn new(
        name: String,
        input: impl Read + Send + 'static,
        order: ByteOrder,
        start: u64,
        end: Option<u64>,
    ) -> Self {
        let input = Box::new(input.take(end.map_or(u64::MAX, |end| end - start)));
        Self { name, input, end, buffer: Buffer::new(order, start), unpacker: None, zeros: 0 }
    }

    pub fn position(&self) -> u64 {
        self.buffer.offset
    }

    /// Hands out some more records, and returns whether there may be others.
    pub fn pump(&mut self, mut each: impl FnMut(Record<'_>) -> Parsed<()>) -> Result<bool> {
        let Self { buffer, unpacker, .. } = self;
        let read = match self.input.read(&mut buffer.bytes[buffer.filled..]) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(true),
            read => read.cannot(format_args!("read {}", self.name))?,
        };
        buffer.filled += read;
        let order = buffer.order;
        let mut handle = |record: Record<'_>| match (record.packed(), &mut *unpacker) {
            (None, _) => each(record),
            (Some(packed), Some(unpacker)) => unpacker.unpack(packed?, &mut each),
            (Some(packed), none) => none.insert(Unpacker::new(order)?).unpack(packed?, &mut each),
        };
        let outcome = buffer.drain(&mut handle);
        if let (0, Ok(Some((cut, _)))) = (read, Record::first(order.read(buffer.held())))
            && matches!(cut.packed(), Some(Ok(_)))
        {
            // The start of a compressed record still holds whole ones.
            handle(cut).map_err(|fault| damaged(&self.name, buffer.offset, fault))?;
        }
        match outcome {
            Ok(()) if read == 0 && self.is_whole() && self.buffer.filled > 0 => {
                let fault = Fault::Damage("the last record runs past the end of the data");
                Err(damaged(&self.name, self.buffer.offset, fault))
            }
            Ok(()) => Ok(read > 0),
            Err(_) if self.end.is_none() && self.only_zeros_remain() => Ok(false),
            Err(fault @ Fault::Damage(_)) => {
                let offset = self.buffer.offset;
                Err(damaged(&self.name, offset, fault).remedy(format!(
                    "A copy made with `head -c {offset}` gives the samples before that point."
                )))
            }
            Err(Fault::Other(error)) => Err(*error),
        }
    }

    fn is_whole(&self) -> bool {
        self.end == Some(self.buffer.offset + self.buffer.filled as u64)
    }

    fn only_zeros_remain(&mut self) -> bool {
        let rest = io::BufReader::new(self.buffer.held().chain(&mut self.input));
        rest.bytes().all(|byte| {
            self.zeros += 1;
            matches!(byte, Ok(0))
        })
    }

    /// Once there are no more records: what is missing, in a sentence.
    pub fn shortfall(&self) -> Option<String> {
        use crate::number::{count, count_of, percent};
        let (name, position) = (&self.name, self.position());
        let unpacked = self.unpacker.as_ref().map_or(0, |unpacker| unpacker.buffer.filled);
        let unused = self.zeros.max((self.buffer.filled + unpacked) as u64);
        match self.end {
            Some(end) if position < end => Some(format!(
                "{name} is cut off: its records stop at byte {} of {}, which is {}% of the recording.",
                count(position),
                count(end),
                percent(Some(position as f64 / end as f64))
            )),
            _ if unused > 0 || self.buffer.skip > 0 => Some(format!(
                "{name} is cut off: the first {} were read, and {} after them hold no whole record.",
                count_of(position, "byte"),
                count(unused),
            )),
            _ => None,
        }
    }
}
