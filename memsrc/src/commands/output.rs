//! Where results go: standard output, or a file that is replaced whole or not at all.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufWriter, IsTerminal, Write},
    os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use crate::{
    error::{Context, Kind, Result},
    views::text,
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
        let stream = || {
            Ok(Self::Stream(
                File::options().append(true).open(path).cannot(writing(path))?,
                path.into(),
            ))
        };
        // Descriptors that the shell opened, as with `>(…)`.
        if path.starts_with("/dev/fd") || path == "/dev/stderr" {
            return stream();
        }
        match fs::symlink_metadata(path).map(|metadata| metadata.file_type()) {
            _ if path.as_os_str().as_encoded_bytes().ends_with(b"/") => Err(refuse("a folder")),
            Ok(kind) if kind.is_symlink() => {
                Err(refuse("a symbolic link, which memsrc does not follow"))
            }
            Ok(kind) if kind.is_fifo() || kind.is_char_device() => stream(),
            Ok(kind) if !kind.is_file() => Err(refuse("not a regular file")),
            _ => {
                temporary_beside(path).cannot(writing(path))?;
                Ok(Self::File(path.into()))
            }
        }
    }

    /// Refuses to replace the file that is to be read.
    pub fn sparing(self, input: &Path) -> Result<Self> {
        let identity = |path: &Path| path.metadata().map(|file| (file.dev(), file.ino())).ok();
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
        match self {
            Self::Stdout => match send(&mut io::stdout().lock()) {
                // The reader has all that it wants, as with `| head`.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                result => result.cannot("write to standard output"),
            },
            Self::Stream(mut stream, path) => send(&mut stream).cannot(writing(&path)),
            Self::File(path) => {
                let replace = || {
                    let mut file = temporary_beside(&path)?;
                    send(file.as_file_mut())?;
                    file.as_file().sync_all()?;
                    file.persist(&path).map(drop).map_err(|error| error.error)
                };
                replace().cannot(writing(&path))
            }
        }
    }
}

fn writing(path: &Path) -> String {
    format!("write {}", path.display())
}

/// No more readable than the file that it is to replace, if there is one.
fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let mode = fs::symlink_metadata(path).map_or(0o666, |old| old.permissions().mode() & 0o666);
    let mut builder = tempfile::Builder::new();
    builder.prefix(".memsrc-").permissions(Permissions::from_mode(mode));
    fs::metadata(folder)?;
    // The library's message names the temporary file, which means nothing to the user.
    builder.tempfile_in(folder).map_err(|error| error.kind().into())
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
