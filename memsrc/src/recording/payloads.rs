//! Takes the payloads of SPE's traces in the order of time.
//!
//! perf writes a CPU's trace when its buffer is half full, which can be minutes after the first
//! record in it. So the pieces are only noted on the way through the file, and read afterwards.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, VecDeque},
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
};

use super::trace::Trace;

pub struct Payload {
    pub event: usize,
    pub trace: Trace,
    /// For records without a time of their own.
    pub now: u64,
}

enum Step {
    Start(Box<Payload>),
    Piece { offset: u64, length: usize },
}

#[derive(Default)]
pub struct Payloads {
    /// The recording, if it can be read again.
    original: Option<File>,
    /// Or else a temporary file with the pieces.
    copy: Option<File>,
    /// By the ring buffer that they came from, within which time does not go back.
    rings: BTreeMap<u32, VecDeque<Step>>,
    /// That of the coming pieces, if they are wanted.
    ring: Option<u32>,
    pub bytes: u64,
}

impl Payloads {
    pub fn new(original: Option<File>) -> Self {
        Self { original, ..Self::default() }
    }

    pub fn start(&mut self, ring: u32, payload: Payload) {
        self.ring = Some(ring);
        self.rings.entry(ring).or_default().push_back(Step::Start(payload.into()));
    }

    /// Until the next start.
    pub fn ignore(&mut self) {
        self.ring = None;
    }

    /// `offset` is where the recording has `piece`.
    pub fn add(&mut self, piece: &[u8], mut offset: u64) -> io::Result<()> {
        let Some(ring) = self.ring else { return Ok(()) };
        if self.original.is_none() {
            let copy = self.copy.take().map_or_else(tempfile::tempfile, Ok)?;
            self.copy.insert(copy).write_all(piece)?;
            offset = self.bytes;
        }
        self.bytes += piece.len() as u64;
        self.rings.entry(ring).or_default().push_back(Step::Piece { offset, length: piece.len() });
        Ok(())
    }

    /// Always goes on in the ring that is furthest behind. `decode` gets a piece and the time that
    /// all rings have reached, and returns the last time in the piece.
    pub fn read(self, mut decode: impl FnMut(&mut Payload, &[u8], u64) -> u64) -> io::Result<()> {
        let Some(file) = self.original.or(self.copy) else { return Ok(()) };
        let mut rings: Vec<_> = self.rings.into_values().map(|steps| (steps, None)).collect();
        let mut waiting: BinaryHeap<_> = (0..rings.len()).map(|ring| Reverse((0, ring))).collect();
        let mut piece = Vec::new();
        while let Some(Reverse((mut time, ring))) = waiting.pop() {
            match (rings[ring].0.pop_front(), &mut rings[ring].1) {
                (Some(Step::Start(next)), payload) => *payload = Some(next),
                (Some(Step::Piece { offset, length }), Some(payload)) => {
                    piece.resize(length, 0);
                    file.read_exact_at(&mut piece, offset)?;
                    time = time.max(decode(payload, &piece, time));
                }
                _ => continue,
            }
            waiting.push(Reverse((time, ring)));
        }
        Ok(())
    }
}
