//! The `memsrc` command.

fn main() -> std::process::ExitCode {
    memsrc::main()
}
