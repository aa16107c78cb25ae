//! Gives addresses their functions, lines and variables.

use std::{
    cell::OnceCell, collections::BTreeMap, collections::BTreeSet, panic::AssertUnwindSafe, rc::Rc,
};

use blazesym::{
    MaybeDefault,
    symbolize::{CodeInfo, Input, Sym, Symbolizer, source},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Address, Image,
    binary::Binary,
    fields::Variables,
    finder::{self, Finder, Origin, Reason},
    jit::PerfMap,
    kernel,
};
use crate::{
    profile::{Frame, RegionKind, Symbol, file_name},
    tasks::{FileId, Tasks},
};

/// The kernel's list has no sizes, so an address past its end would get the last name.
const LARGEST_KERNEL_FUNCTION: usize = 1 << 17;
const LISTED_BINARIES: usize = 5;
const NO_LINES: Reason = "no DWARF, or a link to a debug file that is missing";

pub struct Names {
    pub finder: Finder,
    symbolizer: Symbolizer,
    binaries: FxHashMap<FileId, Result<Rc<Binary>, Reason>>,
    has_dwarf: FxHashMap<FileId, bool>,
    variables: FxHashMap<FileId, Option<Variables>>,
    perf_maps: FxHashMap<u32, PerfMap>,
    kernel_displacement: OnceCell<Option<u64>>,
    texts: FxHashSet<Rc<str>>,
    /// The binaries that had samples and could not be used.
    unused: BTreeMap<Reason, BTreeSet<Rc<str>>>,
}

impl Names {
    pub fn new(finder: Finder) -> Self {
        Self {
            finder,
            symbolizer: Symbolizer::builder()
                .enable_auto_reload(false)
                .enable_demangling(false)
                .build(),
            binaries: <_>::default(),
            has_dwarf: <_>::default(),
            variables: <_>::default(),
            perf_maps: <_>::default(),
            kernel_displacement: OnceCell::new(),
            texts: <_>::default(),
            unused: BTreeMap::new(),
        }
    }

    /// One copy of each.
    pub fn text(&mut self, text: &str) -> Rc<str> {
        self.texts.get(text).cloned().unwrap_or_else(|| {
            let text = Rc::<str>::from(text);
            self.texts.insert(text.clone());
            text
        })
    }

    pub fn binary(&mut self, tasks: &Tasks, file: FileId) -> Result<&Rc<Binary>, Reason> {
        let open = || self.finder.binary(&tasks.files[file]).map(Rc::new);
        self.binaries.entry(file).or_insert_with(open).as_ref().map_err(|reason| *reason)
    }

    /// The same, noting a failure.
    fn usable(&mut self, tasks: &Tasks, file: FileId) -> Option<Rc<Binary>> {
        let binary = self.binary(tasks, file).cloned();
        let binary = binary
            .and_then(|binary| if binary.is_stale() { Err(finder::CHANGED) } else { Ok(binary) });
        if let (Err(reason), RegionKind::File) = (&binary, tasks.files[file].kind()) {
            let path = self.text(&tasks.files[file].path);
            self.unused.entry(reason).or_default().insert(path);
        }
        binary.ok()
    }

    pub fn expect_jit(&mut self, pid: u32) {
        self.perf_maps.entry(pid).or_default().open(&mut self.finder, pid);
    }

    fn look_up(&self, source: &source::Source<'_>, input: Input<u64>) -> Option<Sym<'static>> {
        // Any user can run a malformed binary, and some make the library panic.
        let look_up = AssertUnwindSafe(|| {
            Some(self.symbolizer.symbolize_single(source, input).ok()?.into_sym()?.into_owned())
        });
        let mut found = std::panic::catch_unwind(look_up).ok()??;
        for name in
            found.inlined.iter_mut().map(|inlined| &mut inlined.name).chain([&mut found.name])
        {
            *name = demangle(name).map_or_else(|| name.clone(), Into::into);
        }
        Some(found)
    }

    fn in_binary(&self, binary: &Binary, address: u64, debug_syms: bool) -> Option<Sym<'static>> {
        let source = source::Elf { debug_syms, ..source::Elf::new(binary.richest_path()) };
        let found = self.look_up(&source.into(), Input::VirtOffset(address))?;
        // A symbol without a size would claim all that follows it in a stripped file.
        (found.size.is_some_and(|size| size > 0) || debug_syms)
            .then_some(found)
            .filter(|found| !found.name.is_empty())
    }

    fn in_kernel(&mut self, tasks: &Tasks, address: u64) -> Option<Sym<'static>> {
        let displacement = match (&self.finder.origin, &tasks.kernel) {
            (Origin::Live, _) => Some(0),
            (_, None) => None,
            (_, Some(recorded)) => {
                let displacement = self
                    .kernel_displacement
                    .get_or_init(|| kernel::displacement(&self.finder.host, recorded));
                // After another boot, modules are elsewhere.
                displacement.filter(|&by| by == 0 || recorded.code.contains(&address))
            }
        };
        let source = source::Kernel {
            kallsyms: MaybeDefault::Some(self.finder.host.path("proc/kallsyms")),
            vmlinux: MaybeDefault::None,
            kaslr_offset: Some(0),
            debug_syms: false,
            ..source::Kernel::default()
        };
        let found = displacement
            .and_then(|by| self.look_up(&source.into(), Input::AbsAddr(address.wrapping_add(by))));
        if displacement.is_none() {
            let name = self.text("the kernel");
            self.unused
                .entry("not the one that runs here, or its addresses take root to read")
                .or_default()
                .insert(name);
        }
        found.filter(|found| found.offset < LARGEST_KERNEL_FUNCTION)
    }

    /// The function that `code` was compiled into.
    pub fn function(&mut self, tasks: &Tasks, Address { image, offset }: Address) -> Symbol {
        let (name, binary) = match image {
            Image::Nowhere => ((offset == 0).then(|| "[unknown]".into()), None),
            Image::Kernel => (
                self.in_kernel(tasks, offset).map(|found| found.name.into_owned()),
                Some("[kernel]"),
            ),
            Image::Jit(pid) => {
                self.expect_jit(pid);
                (
                    self.perf_maps
                        .get_mut(&pid)
                        .and_then(|map| map.name(offset))
                        .map(|name| name.to_string()),
                    Some("[jit]"),
                )
            }
            Image::File(file) => {
                let found = self
                    .usable(tasks, file)
                    .and_then(|binary| self.in_binary(&binary, binary.address_of(offset)?, false));
                (found.map(|found| found.name.into_owned()), Some(tasks.files[file].path.as_str()))
            }
        };
        let name = name.unwrap_or_else(|| {
            binary.map_or_else(
                || format!("{offset:#x}"),
                |path| format!("{}+{offset:#x}", file_name(path)),
            )
        });
        Symbol { name: self.text(&name), binary: binary.map(|path| self.text(path)) }
    }

    /// That function, then those inlined into it at `code`.
    pub fn frames(&mut self, tasks: &Tasks, code: Address) -> Vec<Frame> {
        let outer = self.function(tasks, code);
        let found = match code.image {
            Image::File(file) => self.usable(tasks, file).and_then(|binary| {
                let has_dwarf =
                    *self.has_dwarf.entry(file).or_insert_with(|| binary.has_usable_dwarf());
                if !has_dwarf {
                    self.unused.entry(NO_LINES).or_default().insert(binary.path.clone());
                }
                self.in_binary(&binary, binary.address_of(code.offset).filter(|_| has_dwarf)?, true)
            }),
            _ => None,
        };
        let Some(found) = found else { return vec![Frame { function: outer, source: None }] };
        let mut frames = vec![Frame {
            function: outer.clone(),
            source: self.source(found.code_info.as_deref()),
        }];
        for inlined in &found.inlined {
            let function = Symbol { name: self.text(&inlined.name), ..outer.clone() };
            frames.push(Frame { function, source: self.source(inlined.code_info.as_ref()) });
        }
        frames
    }

    fn source(&mut self, info: Option<&CodeInfo<'_>>) -> Option<(Rc<str>, u32)> {
        Some((self.text(&info?.to_path().to_string_lossy()), info?.line?))
    }

    /// The variable that starts at the linker's address `start`.
    pub fn variable(&mut self, tasks: &Tasks, file: FileId, start: u64) -> Symbol {
        let found =
            self.usable(tasks, file).and_then(|binary| self.in_binary(&binary, start, false));
        let path = &tasks.files[file].path;
        let name = found
            .map_or_else(|| format!("{}+{start:#x}", file_name(path)), |found| found.name.into());
        Symbol { name: self.text(&name), binary: Some(self.text(path)) }
    }

    /// The way from that variable to what is `offset` bytes into it, such as `[3].count`.
    pub fn field(
        &mut self,
        tasks: &Tasks,
        file: FileId,
        start: u64,
        offset: u64,
    ) -> Option<String> {
        let binary = self.usable(tasks, file)?;
        self.variables
            .entry(file)
            .or_insert_with(|| Variables::read(binary.richest()))
            .as_ref()?
            .field(start, offset)
    }

    pub fn notes(&self) -> Vec<String> {
        let note = |(reason, paths): (&Reason, &BTreeSet<Rc<str>>)| {
            let more = paths
                .len()
                .checked_sub(LISTED_BINARIES + 1)
                .map(|more| format!("{} more", more + 1));
            let listed: Vec<_> =
                paths.iter().take(LISTED_BINARIES).map(Rc::to_string).chain(more).collect();
            let what = if *reason == NO_LINES { "lines" } else { "symbols" };
            format!("No {what} from {}: {reason}.", listed.join(", "))
        };
        self.unused.iter().map(note).collect()
    }
}

/// The library's own would also take a C name such as `d` for a C++ type.
fn demangle(name: &str) -> Option<String> {
    let as_cpp =
        || cpp_demangle::Symbol::new(name).ok().filter(|_| name.starts_with("_Z"))?.demangle().ok();
    rustc_demangle::try_demangle(name).ok().map(|name| format!("{name:#}")).or_else(as_cpp)
}
