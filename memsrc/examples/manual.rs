//! Writes the man pages and shell completions under a prefix such as `/usr`, for the packages.

use std::{fs, io, path::PathBuf};

use clap_complete::Shell;

fn main() -> io::Result<()> {
    let prefix: PathBuf =
        std::env::args_os().nth(1).ok_or_else(|| io::Error::other("give a prefix"))?.into();
    let folder = |path: &str| {
        let folder = prefix.join("share").join(path);
        fs::create_dir_all(&folder).map(|()| folder)
    };
    clap_mangen::generate_to(memsrc::command(), folder("man/man1")?)?;
    for (shell, place, name) in [
        (Shell::Bash, "bash-completion/completions", "memsrc"),
        (Shell::Zsh, "zsh/site-functions", "_memsrc"),
        (Shell::Fish, "fish/vendor_completions.d", "memsrc.fish"),
    ] {
        clap_complete::generate(
            shell,
            &mut memsrc::command(),
            "memsrc",
            &mut fs::File::create(folder(place)?.join(name))?,
        );
    }
    Ok(())
}
