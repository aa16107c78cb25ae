//! Writes an initramfs: a cpio archive in the "newc" format.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::debian::Unpacked;

const FOLDER: u32 = 0o040_755;
const PROGRAM: u32 = 0o100_755;

pub struct Archive {
    out: BufWriter<File>,
    names: HashSet<PathBuf>,
}

impl Archive {
    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self { out: BufWriter::new(File::create(path)?), names: HashSet::new() })
    }

    pub fn add(&mut self, name: impl AsRef<Path>, contents: &[u8]) -> Result<()> {
        self.entry(name.as_ref(), PROGRAM, contents)
    }

    pub fn copy(&mut self, name: impl AsRef<Path>, from: &Path) -> Result<()> {
        self.add(name, &fs::read(from).with_context(|| format!("read {}", from.display()))?)
    }

    /// Copies a program with the libraries that it needs, from `packages` or this machine.
    pub fn install(
        &mut self,
        sh: &Shell,
        name: &str,
        from: &Path,
        packages: &Unpacked,
    ) -> Result<()> {
        self.copy(name, from)?;
        let ldd = cmd!(sh, "ldd {from}").env("LD_LIBRARY_PATH", packages.libraries());
        // It fails for a static program, which needs nothing.
        let listing = ldd.quiet().ignore_status().ignore_stderr().read()?;
        for library in listing.split_whitespace().map(Path::new).filter(|word| word.is_absolute()) {
            let name = library.strip_prefix(&packages.root).or(library.strip_prefix("/"))?;
            if !self.names.contains(name) {
                self.copy(name, library)?;
            }
        }
        Ok(())
    }

    /// Fetches packages under `name`, and installs one program of each.
    pub fn install_packages(
        &mut self,
        sh: &Shell,
        name: &str,
        programs: &[(&str, &str)],
    ) -> Result<Unpacked> {
        let packages: Vec<_> = programs.iter().map(|(package, _)| *package).collect();
        let packages = Unpacked::with_dependencies(sh, name, &packages)?;
        for (_, program) in programs {
            self.install(sh, program, &packages.root.join(program), &packages)?;
        }
        Ok(packages)
    }

    pub fn finish(mut self) -> Result<()> {
        self.entry("TRAILER!!!".as_ref(), 0, &[])?;
        Ok(self.out.flush()?)
    }

    fn entry(&mut self, name: &Path, mode: u32, contents: &[u8]) -> Result<()> {
        if name.as_os_str().is_empty() || !self.names.insert(name.into()) {
            return Ok(());
        }
        self.entry(name.parent().unwrap_or(name), FOLDER, &[])?;
        let name = name.as_os_str().as_encoded_bytes();
        let fields = [
            self.names.len(),
            mode as usize,
            0,
            0,
            1,
            0,
            contents.len(),
            0,
            0,
            0,
            0,
            name.len() + 1,
            0,
        ];
        let header = fields.map(|field| format!("{field:08x}")).concat();
        for part in [&[b"070701", header.as_bytes(), name, b"\0"].concat(), contents] {
            self.out.write_all(part)?;
            self.out.write_all(&[0; 3][..part.len().wrapping_neg() % 4])?;
        }
        Ok(())
    }
}
