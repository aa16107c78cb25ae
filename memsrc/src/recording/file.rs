//! The start of a recording: a header that points at sections, or one that opens a stream.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::FileExt,
    path::Path,
    time::SystemTime,
};

use super::{
    cursor::{ByteOrder, Cursor, Fault, Parsed},
    damaged,
    frames::Frames,
    header::{Header, feature},
};
use crate::{
    error::{Context, Kind, Result},
    host,
    number::count_of,
};

/// The magic number and the header's size, which is all of a stream's header.
pub const START_BYTES: usize = 16;
/// With the bitmap of features, and without.
const HEADER_SIZES: [u64; 2] = [104, 72];
const SECTION_BYTES: u64 = 16;
const LARGEST_SECTION: u64 = 1 << 28;
const FEATURE_BITS: u64 = 256;

pub fn is_recording(start: &[u8]) -> bool {
    [b"PERFILE2", b"2ELIFREP", b"PERFFILE", b"ELIFFREP"]
        .iter()
        .any(|magic| start.starts_with(*magic))
}

pub struct Recording {
    pub name: String,
    pub(super) header: Header,
    /// One, or those of a `--threads` folder.
    pub(super) files: Vec<Frames>,
    /// The one file again, unless it is a pipe.
    pub(super) rereadable: Option<File>,
    /// Of all files together, unless it is a pipe.
    pub bytes: Option<u64>,
    pub(super) notes: Vec<String>,
    /// perf writes the size of the data last.
    pub(super) unfinished: bool,
    pub(super) written: Option<SystemTime>,
}

impl Recording {
    /// `start` has been read from `file` already. `path` is where that is, if anywhere.
    pub fn open(name: &str, start: &[u8], mut file: File, path: Option<&Path>) -> Result<Self> {
        let size = |order: ByteOrder| order.read(start).word(1).unwrap_or(0);
        let fits = |order: &ByteOrder| {
            size(*order) == START_BYTES as u64 || HEADER_SIZES.contains(&size(*order))
        };
        let order = [ByteOrder::Little, ByteOrder::Big].into_iter().find(fits);
        let order =
            order.ok_or_else(|| damaged(name, 8, Fault::Damage("the header has no known size")))?;
        let reading = || format!("read {name}");
        let metadata = file.metadata().cannot(reading())?;
        let written = metadata.modified().ok().filter(|_| metadata.is_file());
        if size(order) == START_BYTES as u64 {
            return Ok(Self {
                name: name.into(),
                header: Header::default(),
                bytes: metadata.is_file().then_some(metadata.len()),
                rereadable: file.try_clone().ok().filter(|_| metadata.is_file() && path.is_some()),
                files: vec![Frames::new(name.into(), file, order, size(order), None)],
                notes: Vec::new(),
                unfinished: false,
                written,
            });
        }
        if !metadata.is_file() {
            // What describes the samples comes after them.
            let mut copy = tempfile::tempfile().cannot("make a temporary file")?;
            io::copy(&mut start.chain(file), &mut copy)
                .cannot(format_args!("copy {name} to a temporary file"))
                .map_err(|error| {
                    error.remedy("Give the file's path, or set TMPDIR to a folder with room.")
                })?;
            file = copy;
        }
        let length = file.metadata().cannot(reading())?.len();
        Sections { name, file, order, length, written }.recording(size(order), path)
    }
}

#[derive(Clone, Copy)]
struct Section {
    offset: u64,
    size: u64,
}

impl Section {
    fn parse(bytes: &mut Cursor<'_>) -> Parsed<Self> {
        Ok(Self { offset: bytes.u64()?, size: bytes.u64()? })
    }

    fn end(self) -> u64 {
        self.offset.saturating_add(self.size)
    }
}

struct Sections<'a> {
    name: &'a str,
    file: File,
    order: ByteOrder,
    length: u64,
    written: Option<SystemTime>,
}

impl Sections<'_> {
    fn parse<T>(&self, section: Section, parse: impl FnOnce(Cursor<'_>) -> Parsed<T>) -> Result<T> {
        let damaged = |fault| damaged(self.name, section.offset.min(self.length), fault);
        if section.end() > self.length {
            return Err(damaged(Fault::Damage("the file ends before its header does")));
        }
        let size = usize::try_from(section.size).ok().filter(|_| section.size <= LARGEST_SECTION);
        let mut bytes =
            vec![0; size.ok_or_else(|| damaged(Fault::Damage("a section is over 256 MiB")))?];
        self.file
            .read_exact_at(&mut bytes, section.offset)
            .cannot(format_args!("read {}", self.name))?;
        parse(self.order.read(&bytes)).map_err(damaged)
    }

    fn recording(mut self, header_size: u64, path: Option<&Path>) -> Result<Recording> {
        let name = self.name;
        let (attr_size, attrs, data, features) =
            self.parse(Section { offset: 0, size: header_size }, |mut bytes| {
                bytes.take(START_BYTES as u64)?;
                let (attr_size, attrs, data) =
                    (bytes.u64()?, Section::parse(&mut bytes)?, Section::parse(&mut bytes)?);
                bytes.take(SECTION_BYTES)?;
                if attr_size <= SECTION_BYTES
                    || attrs.size % attr_size != 0
                    || data.offset < header_size
                {
                    return Err(Fault::Damage("the header contradicts itself"));
                }
                Ok((attr_size, attrs, data, features(bytes)))
            })?;
        let mut header = Header::default();
        self.read_events(attrs, attr_size, &mut header)?;

        let unfinished = data.size == 0;
        let mut notes = Vec::new();
        if !unfinished
            && !self.read_features(data.end(), &features, &mut header)?
            && data.end() <= self.length
        {
            notes.push(format!("{name} is cut off after its last sample, in the description of its machine and events."));
        }
        self.file
            .seek(SeekFrom::Start(data.offset.min(self.length)))
            .cannot(format_args!("read {name}"))?;
        let end = (!unfinished).then_some(data.end());
        let rereadable = self.file.try_clone().ok();
        let mut files = vec![Frames::new(name.into(), self.file, self.order, data.offset, end)];
        let mut bytes = self.length;
        if features.contains(&feature::DIR_FORMAT) {
            bytes += open_siblings(name, path, self.order, &mut files)?;
        }
        Ok(Recording {
            name: name.into(),
            header,
            rereadable: rereadable.filter(|_| files.len() == 1),
            files,
            bytes: Some(bytes),
            notes,
            unfinished,
            written: self.written,
        })
    }

    fn read_events(&self, attrs: Section, attr_size: u64, header: &mut Header) -> Result<()> {
        let mut id_bytes = 0_u64;
        self.parse(attrs, |mut bytes| {
            while !bytes.rest.is_empty() {
                let (attr, ids) =
                    (bytes.take(attr_size - SECTION_BYTES)?, Section::parse(&mut bytes)?);
                id_bytes = id_bytes.saturating_add(ids.size);
                if id_bytes > self.length {
                    return Err(Fault::Damage(
                        "the events have more ids than the file has room for",
                    ));
                }
                let ids: Vec<_> = self.parse(ids, |ids| Ok(ids.words().collect()))?;
                header.events.add(attr, ids)?;
            }
            Ok(())
        })
    }

    /// Returns whether the file has all of them.
    fn read_features(&self, table: u64, features: &[u64], header: &mut Header) -> Result<bool> {
        for (index, &feature) in (0..).zip(features) {
            let entry = Section {
                offset: table.saturating_add(index * SECTION_BYTES),
                size: SECTION_BYTES,
            };
            if entry.end() > self.length {
                return Ok(false);
            }
            let section = self.parse(entry, |mut bytes| Section::parse(&mut bytes))?;
            if section.end() > self.length {
                return Ok(false);
            }
            if feature::USED.contains(&feature) {
                self.parse(section, |bytes| header.learn(feature, bytes))?;
            }
        }
        Ok(true)
    }
}

/// The bits that are set in a bitmap of C `long`s, whose width only the host's name gives away.
fn features(bitmap: Cursor<'_>) -> Vec<u64> {
    let set = |width: u64| -> Vec<_> {
        let is_set = |&bit: &u64| {
            let byte = match bitmap.order {
                ByteOrder::Little => bit / 8,
                ByteOrder::Big => (bit / 8) ^ (width - 1),
            };
            let byte = usize::try_from(byte).ok().and_then(|byte| bitmap.rest.get(byte));
            byte.is_some_and(|byte| byte >> (bit % 8) & 1 == 1)
        };
        (0..FEATURE_BITS).filter(is_set).collect()
    };
    Some(set(4)).filter(|bits| bits.contains(&feature::HOSTNAME)).unwrap_or_else(|| set(8))
}

/// Adds the `data.N` files beside `path`, and returns their size.
fn open_siblings(
    name: &str,
    path: Option<&Path>,
    order: ByteOrder,
    files: &mut Vec<Frames>,
) -> Result<u64> {
    let folder = path.and_then(|path| path.canonicalize().ok()?.parent().map(host::entries));
    let number = |name: &str| name.strip_prefix("data.")?.parse::<usize>().ok();
    let siblings: Vec<_> = folder
        .into_iter()
        .flatten()
        .filter_map(|(name, path)| Some((number(&name)?, path)))
        .collect();
    let expected = siblings.iter().map(|(number, _)| number.saturating_add(1)).max().unwrap_or(1);
    if siblings.len() < expected {
        return Err(Kind::Failed
            .because(format!(
                "{name} was recorded with --threads, and lacks {} of samples",
                count_of((expected - siblings.len()) as u64, "data.N file")
            ))
            .remedy("Give the whole folder that perf wrote."));
    }
    let mut bytes = 0;
    for (_, path) in siblings {
        let name = path.display().to_string();
        let file = File::open(path).cannot(format_args!("read {name}"))?;
        bytes += file.metadata().map_or(0, |metadata| metadata.len());
        files.push(Frames::new(name, file, order, 0, None));
    }
    Ok(bytes)
}
