//! Compiles the kernel program into the object that the `memsrc` crate embeds.
//!
//! The compiler and the linker are pinned, so that one source always gives the same bytes.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

const RUST: &str = "1.95.0";
const BPF_LINKER: &str = "0.10.4";
const COMMITTED: &str = "memsrc/src/sampler/memsrc.bpf.o";
const FLAGS: [&str; 4] = [
    // The newest instruction set that Linux 5.10 has.
    "-Ctarget-cpu=v3",
    // Closures too: a call costs as much as a fifth of the program.
    "-Cllvm-args=-inline-threshold=100000",
    // aya insists on an architecture, though nothing here reads `pt_regs` through it.
    r#"--cfg=bpf_target_arch="x86_64""#,
    // Panic locations would put this machine's paths into the object.
    "-Zlocation-detail=none",
];

/// Rebuilds the committed object.
pub fn build(sh: &Shell) -> Result<()> {
    let object = compile(sh)?;
    if sh.read_binary_file(COMMITTED).ok().as_ref() != Some(&object) {
        sh.write_file(COMMITTED, object)?;
    }
    Ok(())
}

/// Fails unless the committed object is what its source compiles to.
pub fn check(sh: &Shell) -> Result<()> {
    ensure!(
        compile(sh)? == sh.read_binary_file(COMMITTED)?,
        "{COMMITTED} differs from its source; run `cargo xtask build-ebpf` and commit it"
    );
    Ok(())
}

/// Lints the kernel program, which is empty for any target but its own.
pub fn clippy(sh: &Shell) -> Result<()> {
    Ok(cargo(sh, "clippy")?.args(["--", "--deny", "warnings"]).run()?)
}

fn compile(sh: &Shell) -> Result<Vec<u8>> {
    cargo(sh, "build")?.run()?;
    let (built, renamed) =
        ("target/bpfel-unknown-none/bpf/libmemsrc_ebpf.so", "target/memsrc.bpf.o");
    // A mangled name starts with a hash that depends on where Rust's sources are. Drop that part.
    let object = sh.read_binary_file(built)?;
    let names = object.split(|&byte| byte == 0).filter_map(|name| str::from_utf8(name).ok());
    let options = names.filter(|name| name.starts_with("_R")).filter_map(|name| {
        Some(format!("--redefine-sym={name}={}", &name[name.rfind("memsrc_")?..]))
    });
    let toolchain = toolchain(sh)?;
    let libraries = cmd!(sh, "rustc {toolchain...} --print target-libdir").quiet().read()?;
    cmd!(sh, "{libraries}/../bin/rust-objcopy {options...} {built} {renamed}").quiet().run()?;
    Ok(sh.read_binary_file(renamed)?)
}

fn cargo<'a>(sh: &'a Shell, subcommand: &str) -> Result<Cmd<'a>> {
    let toolchain = toolchain(sh)?;
    let sources = library_sources(sh, toolchain)?;
    let linker = linker(sh, toolchain)?;
    Ok(cmd!(sh, "cargo {toolchain...} {subcommand} --locked --package memsrc-ebpf --profile bpf")
        .args(["--target", "bpfel-unknown-none", "-Zbuild-std=core"])
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", sources)
        .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", linker)
        .env("RUSTFLAGS", FLAGS.join(" "))
        .env("CARGO_TARGET_DIR", "target"))
}

/// The argument that selects the pinned compiler, unless it is the default.
fn toolchain(sh: &Shell) -> Result<Option<&'static str>> {
    if cmd!(sh, "rustc --version").read()?.starts_with(&format!("rustc {RUST} ")) {
        return Ok(None);
    }
    cmd!(sh, "rustup toolchain install {RUST} --profile minimal --component clippy").run()?;
    Ok(Some(format!("+{RUST}").leak()))
}

/// The source of Rust's libraries, from rustup, or from conda-forge where rustup cannot download.
pub fn library_sources(sh: &Shell, toolchain: Option<&str>) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let sysroot = PathBuf::from(cmd!(sh, "rustc {toolchain...} --print sysroot").read()?);
    let prefix = sh.current_dir().join("target/tools/rust-src");
    let installed = || {
        [&sysroot, &prefix].map(|root| root.join(LIBRARY)).into_iter().find(|path| path.exists())
    };
    if installed().is_none() {
        cmd!(sh, "rustup {toolchain...} component add rust-src").ignore_status().run().ok();
    }
    if installed().is_none() {
        cmd!(sh, "micromamba create --quiet --yes -p {prefix} -c conda-forge rust-src={RUST}")
            .run()
            .ok();
    }
    installed()
        .context("the kernel program needs Rust's sources: run `rustup component add rust-src`")
}

fn linker(sh: &Shell, toolchain: Option<&str>) -> Result<PathBuf> {
    let root = sh.current_dir().join(format!("target/tools/bpf-linker-{BPF_LINKER}"));
    let linker = root.join("bin/bpf-linker");
    if !linker.exists() {
        cmd!(
            sh,
            "cargo {toolchain...} install --quiet --locked bpf-linker@{BPF_LINKER} --root {root}"
        )
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")
        .run()?;
    }
    Ok(linker)
}
