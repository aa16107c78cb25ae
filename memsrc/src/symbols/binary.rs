//! An open ELF file: where it is loaded, its variables, and its separate debug file.

use std::{
    cell::OnceCell,
    fs::File,
    io::{self, Seek},
    ops::Range,
    os::fd::AsRawFd,
    path::PathBuf,
    rc::Rc,
    time::SystemTime,
};

use object::{Object, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind};

use crate::{
    host::Root,
    profile::{PAGE_MASK, file_name},
    tasks::Mapping,
};

pub type Elf<'a> = object::File<'a, &'a ReadCache<&'a File>>;

/// Reads what it needs and maps nothing, so a file that shrinks meanwhile is only an error.
pub fn with_elf<T>(file: &File, read: impl FnOnce(&Elf<'_>) -> Option<T>) -> Option<T> {
    read(&object::File::parse(&ReadCache::new(file)).ok()?)
}

pub fn build_id(file: &File) -> Option<Vec<u8>> {
    with_elf(file, |elf| Some(elf.build_id().ok()??.into()))
}

/// `ab/cdef…`, as the folders of debug files spell a build id.
pub fn build_id_path(id: &[u8]) -> String {
    let digits: Vec<_> = id.iter().map(|byte| format!("{byte:02x}")).collect();
    digits
        .split_first()
        .map(|(first, rest)| format!("{first}/{}", rest.concat()))
        .unwrap_or_default()
}

struct Segment {
    in_file: Range<u64>,
    in_memory: Range<u64>,
    executable: bool,
}

pub struct Binary {
    pub path: Rc<str>,
    file: Rc<File>,
    /// When it had last been written, at the time that it was known to be the right one.
    modified: Option<SystemTime>,
    /// Where its debug file may be.
    roots: Vec<Rc<Root>>,
    segments: Vec<Segment>,
    debug: OnceCell<Option<File>>,
    variables: OnceCell<Vec<Range<u64>>>,
}

impl Binary {
    pub fn new(
        path: &str,
        file: Rc<File>,
        modified: Option<SystemTime>,
        roots: Vec<Rc<Root>>,
    ) -> Option<Self> {
        let span = |(start, size): (u64, u64)| start..start.saturating_add(size);
        let segments = with_elf(&file, |elf| {
            let segments = elf.segments();
            Some(
                segments
                    .map(|segment| Segment {
                        in_file: span(segment.file_range()),
                        in_memory: span((segment.address(), segment.size())),
                        executable: segment.permissions().executable(),
                    })
                    .collect(),
            )
        })?;
        Some(Self {
            path: path.into(),
            file,
            modified,
            roots,
            segments,
            debug: OnceCell::new(),
            variables: OnceCell::new(),
        })
    }

    /// Whether it has been overwritten, as `cp` does.
    pub fn is_stale(&self) -> bool {
        self.file.metadata().and_then(|metadata| metadata.modified()).ok() != self.modified
    }

    /// The address that the linker gave to what is at `offset` in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let segment = self.segments.iter().find(|segment| segment.in_file.contains(&offset))?;
        Some(segment.in_memory.start.wrapping_add(offset - segment.in_file.start))
    }

    /// The linker's address for `address`, if it is part of this binary as `code` loads it.
    pub fn address_beside(&self, code: &Mapping, address: u64) -> Option<u64> {
        let end = code.offset.saturating_add(code.end - code.start);
        let is_mapped = |segment: &&Segment| {
            segment.executable && segment.in_file.start < end && code.offset < segment.in_file.end
        };
        let segment = self.segments.iter().find(is_mapped)?;
        let bias = code
            .start
            .wrapping_sub(code.offset)
            .wrapping_add(segment.in_file.start)
            .wrapping_sub(segment.in_memory.start);
        let linked = address.wrapping_sub(bias);
        // All of a page gets one answer, since often only its start is known.
        let holds = |segment: &Segment| {
            (segment.in_memory.start & PAGE_MASK..segment.in_memory.end)
                .contains(&(linked & PAGE_MASK))
        };
        self.segments.iter().any(holds).then_some(linked)
    }

    /// The file with the most symbols.
    pub fn richest(&self) -> &File {
        self.debug.get_or_init(|| self.find_debug_file()).as_ref().unwrap_or(&self.file)
    }

    pub fn richest_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.richest().as_raw_fd()).into()
    }

    /// Whether blazesym may read its DWARF. That opens the files that it links to, unchecked.
    pub fn has_usable_dwarf(&self) -> bool {
        let usable = with_elf(self.richest(), |elf| {
            let supplement =
                elf.gnu_debugaltlink().ok()?.map(|(path, _)| String::from_utf8_lossy(path));
            let is_safe = |path: &str| path.starts_with("/usr/lib/debug/") && !path.contains("..");
            Some(
                elf.has_debug_symbols()
                    && elf.gnu_debuglink().ok()?.is_none()
                    && elf.section_by_name(".debug_sup").is_none()
                    && supplement.as_deref().is_none_or(is_safe),
            )
        });
        usable == Some(true)
    }

    fn find_debug_file(&self) -> Option<File> {
        let id = build_id(&self.file);
        let link = with_elf(&self.file, |elf| {
            let (name, checksum) = elf.gnu_debuglink().ok()??;
            Some((String::from_utf8_lossy(name).into_owned(), checksum))
        });
        let folder = self.path.strip_suffix(file_name(&self.path)).unwrap_or_default();
        let by_id =
            id.iter().map(|id| format!("/usr/lib/debug/.build-id/{}.debug", build_id_path(id)));
        let by_link = link.iter().flat_map(|(name, _)| {
            [
                format!("{folder}{name}"),
                format!("{folder}.debug/{name}"),
                format!("/usr/lib/debug{folder}{name}"),
            ]
        });
        let paths: Vec<_> = by_id.chain(by_link).collect();
        let belongs = |file: &File| match (&id, &link) {
            (None, Some((_, expected))) => checksum(file).is_ok_and(|found| found == *expected),
            _ => build_id(file) == id,
        };
        self.roots
            .iter()
            .flat_map(|root| paths.iter().filter_map(|path| root.file(path)))
            .find(belongs)
    }

    /// The extent of the variable at the linker's `address`.
    pub fn variable_at(&self, address: u64) -> Option<Range<u64>> {
        let variables = self.variables.get_or_init(|| {
            let extents = with_elf(self.richest(), |elf| {
                let symbols = elf.symbols().chain(elf.dynamic_symbols());
                let data = symbols.filter(|symbol| {
                    symbol.kind() == SymbolKind::Data && !symbol.is_undefined() && symbol.size() > 0
                });
                Some(
                    data.map(|symbol| {
                        symbol.address()..symbol.address().saturating_add(symbol.size())
                    })
                    .collect::<Vec<_>>(),
                )
            });
            let mut extents = extents.unwrap_or_default();
            extents.sort_unstable_by_key(|extent| (extent.start, extent.end));
            extents
        });
        let before = &variables[..variables.partition_point(|extent| extent.start <= address)];
        before.last().filter(|extent| extent.contains(&address)).cloned()
    }
}

fn checksum(mut file: &File) -> io::Result<u32> {
    file.rewind()?;
    let mut reader = flate2::CrcReader::new(file);
    io::copy(&mut reader, &mut io::sink())?;
    Ok(reader.crc().sum())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        profile::RegionKind,
        tasks::{Files, MappedFile},
    };

    #[test]
    fn the_page_in_which_the_globals_end_is_all_the_binarys() {
        let file = Rc::new(File::open("/proc/self/exe").unwrap());
        let binary = Binary::new("", file, None, Vec::new()).unwrap();
        let text = binary.segments.iter().find(|segment| segment.executable).unwrap();
        let code = Mapping {
            start: text.in_memory.start,
            end: text.in_memory.end,
            offset: text.in_file.start,
            file: Files::default().intern(MappedFile::default()),
            kind: RegionKind::File,
            executable: true,
            shared: false,
        };
        let last = (binary.segments.last().unwrap().in_memory.end - 1) | 0xfff;
        assert_eq!(binary.address_beside(&code, last), Some(last));
        assert_eq!(binary.address_beside(&code, last + 1), None);
    }
}
