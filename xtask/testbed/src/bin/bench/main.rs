//! The measurements behind `cargo xtask bench`. Each argument names one; each prints table rows.

mod crowd;
mod empty;
mod faults;
mod guest;
mod measure;
mod paths;
mod recordings;
mod serve;

fn main() {
    for name in std::env::args().skip(1) {
        match name.as_str() {
            "instructions" => guest::instructions(),
            "kernel-memory" => guest::kernel_memory(),
            "cpu" => faults::total_cpu(),
            "program" => faults::program_time(),
            "start" => faults::start_and_exit(),
            "cgroups" => crowd::cgroup_cost(),
            "screen" => crowd::screen(),
            "report" => recordings::report(),
            "sites" => recordings::sites(),
            "lines" => guest::lines(),
            "paths" => paths::all(),
            "spe" => recordings::spe(),
            "serve" => serve::steady(),
            "soak" => serve::soak(),
            "slowdown" => serve::slowdown(),
            _ => panic!("no benchmark is called {name}"),
        }
    }
}
