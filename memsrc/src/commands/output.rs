//! Where results go: standard output, or a file that is replaced whole or not at all.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufWriter, IsTerminal, Seek, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{AtFlags, CWD, Mode, linkat},
    process::umask,
};
use tempfile::Builder;

use crate::{
    error::{Context, Kind, Result},
    text,
};

const DEFAULT_WIDTH: usize = 100;
const BUFFER_BYTES: usize = 1 << 16;

pub enum Output {
    Stdout,
    /// A pipe or terminal.
    Stream(File, PathBuf),
    File(PathBuf),
}

impl Output {
    /// Checks `path` now, so that a long run does not end in an error.
    pub fn to(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != "-" && *path != "/dev/stdout") else {
            return Ok(Self::Stdout);
        };
        let refuse = |what: &str| {
            Kind::Failed
                .because(format!("{} is {what}", path.display()))
                .remedy("Give -o the path of a regular file.")
        };
        let stream = |flags| {
            let file = File::options().append(true).custom_flags(flags).open(path);
            Ok(Self::Stream(file.cannot(writing(path))?, path.into()))
        };
        // Descriptors that the shell opened, as with `>(…)`.
        if path.starts_with("/dev/fd") || path == "/dev/stderr" {
            return stream(0);
        }
        match fs::symlink_metadata(path).map(|metadata| metadata.file_type()) {
            _ if path.as_os_str().as_encoded_bytes().ends_with(b"/") => Err(refuse("a folder")),
            Ok(kind) if kind.is_symlink() => {
                Err(refuse("a symbolic link, which memsrc does not follow"))
            }
            // It may have become a link since. With the second flag, the kernel refuses a pipe
            // that someone else has put in a shared folder.
            Ok(kind) if kind.is_fifo() || kind.is_char_device() => {
                stream(libc::O_NOFOLLOW | libc::O_CREAT)
            }
            Ok(kind) if !kind.is_file() => Err(refuse("not a regular file")),
            _ => {
                unnamed_beside(path).cannot(writing(path))?;
                Ok(Self::File(path.into()))
            }
        }
    }

    /// Refuses to replace the file that is to be read.
    pub fn sparing(self, input: &Path) -> Result<Self> {
        let identity = |path: &Path| path.metadata().map(|file| (file.dev(), file.ino())).ok();
        let input = if input == "-" { "/dev/stdin".as_ref() } else { input };
        match &self {
            Self::File(path) if identity(path).is_some() && identity(path) == identity(input) => {
                Err(Kind::Usage
                    .because(format!("-o would replace {}, which is being read", input.display()))
                    .remedy("Give it another path."))
            }
            _ => Ok(self),
        }
    }

    /// The columns that a table may take.
    pub fn width(&self) -> usize {
        if matches!(self, Self::Stdout) { width_of(io::stdout()) } else { DEFAULT_WIDTH }
    }

    pub fn write(self, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let send = |out: &mut dyn Write| {
            let mut buffered = BufWriter::with_capacity(BUFFER_BYTES, out);
            content(&mut buffered).and_then(|()| buffered.flush())
        };
        // A reader that has left has all that it wants, as with `| head`.
        let unless_left = |result: io::Result<()>| match result {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result,
        };
        match self {
            Self::Stdout => {
                unless_left(send(&mut io::stdout().lock())).cannot("write to standard output")
            }
            Self::Stream(mut file, path) => unless_left(send(&mut file)).cannot(writing(&path)),
            Self::File(path) => replace(&path, send).cannot(writing(&path)),
        }
    }
}

fn writing(path: &Path) -> String {
    format!("write {}", path.display())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref())
}

/// A file that has no name yet, so that not even SIGKILL leaves it behind.
fn unnamed_beside(path: &Path) -> io::Result<File> {
    // The library's message names a temporary file, which means nothing to the user.
    fs::metadata(folder_of(path))?;
    tempfile::tempfile_in(folder_of(path)).map_err(|error| error.kind().into())
}

/// The new file is no more readable than the old.
fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut file = unnamed_beside(path)?;
    write(&mut file)?;
    let old_mode = fs::symlink_metadata(path).map_or(0o666, |old| old.mode() & 0o666);
    let mask = umask(Mode::empty());
    umask(mask);
    let permissions = Permissions::from_mode(old_mode & !mask.bits());
    file.set_permissions(permissions.clone())?;
    file.sync_all()?;
    let own_path = format!("/proc/self/fd/{}", file.as_raw_fd());
    let named = Builder::new().prefix(".memsrc-").make_in(folder_of(path), |name| {
        // Some file systems, such as NFS, cannot name a file later.
        linkat(CWD, &own_path, CWD, name, AtFlags::SYMLINK_FOLLOW).or_else(|_| {
            let mut copy =
                File::options().write(true).create_new(true).mode(permissions.mode()).open(name)?;
            let copied = file
                .rewind()
                .and_then(|()| io::copy(&mut file, &mut copy))
                .and_then(|_| copy.sync_all());
            copied.inspect_err(|_| _ = fs::remove_file(name))
        })
    })?;
    named.persist(path).map_err(|error| error.error)
}

fn width_of(stream: impl std::os::fd::AsFd) -> usize {
    let columns = rustix::termios::tcgetwinsize(stream).map_or(0, |size| size.ws_col.into());
    if columns == 0 { DEFAULT_WIDTH } else { columns }
}

/// Says something that is no result. Nothing can be done if standard error is closed.
pub fn tell(message: &str) {
    const PREFIX: &str = "memsrc: ";
    let mut line = format!("{PREFIX}{message}");
    if io::stderr().is_terminal() {
        line = text::wrap(&line, width_of(io::stderr()).min(DEFAULT_WIDTH), PREFIX.len());
    }
    _ = writeln!(io::stderr(), "{line}");
}
