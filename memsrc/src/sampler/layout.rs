//! Finds in BTF where the running kernel keeps what the program reads, and what it can do.

use memsrc_common::config::{KFUNC_PLACEHOLDER, Layout};

use crate::{
    error::{Context, Kind, Result},
    host::{
        Host,
        btf::{Btf, Structure},
    },
    profile::Source,
};

/// The running kernel, as far as the program must be fitted to it.
pub struct Kernel {
    pub layout: Layout,
    /// Whether the IBS driver only passes the registers on, as before Linux 6.1.
    pub raw_ibs: bool,
    /// Whether the program gets a physical address and a page size, as from Linux 6.3.
    pub walks_page_tables: bool,
    /// The id of `bpf_cast_to_kern_ctx`.
    cast_to_kernel_context: Option<u32>,
}

impl Kernel {
    pub fn probe(host: &Host, source: Source, cgroups: bool, spots: bool) -> Result<Self> {
        let file =
            std::fs::read(host.path("sys/kernel/btf/vmlinux")).cannot("read the kernel's BTF")?;
        let btf = Btf::parse(&file).cannot("read the kernel's BTF")?;
        let context = Members::of(&btf, "bpf_perf_event_data_kern");
        let sample = Members::of(&btf, "perf_sample_data");
        let task = Members::of(&btf, "task_struct");
        let registers = Members::of(&btf, "pt_regs");
        let sample_flags = sample.offset("sample_flags").ok();
        let cast_to_kernel_context = btf.function("bpf_cast_to_kern_ctx");
        let mut layout = Layout {
            context_data: context.offset("data")?,
            context_regs: context.offset("regs")?,
            // On x86, Arm, POWER and RISC-V.
            regs_ip: registers
                .offset("ip")
                .or_else(|_| registers.offset("pc"))
                .or_else(|_| registers.offset("nip"))
                .or_else(|_| registers.offset("epc"))?,
            sample_flags: sample_flags.unwrap_or_default(),
            sample_data_src: sample.offset("data_src")?,
            sample_weight: sample.offset("weight")?,
            sample_phys_addr: sample.offset("phys_addr")?,
            sample_addr: sample.offset("addr")?,
            sample_data_page_size: sample.offset("data_page_size").unwrap_or_default(),
            task_pid: task.offset("pid")?,
            task_tgid: task.offset("tgid")?,
            task_comm: task.offset("comm")?,
            task_start_time: task.offset("start_time")?,
            task_group_leader: task.offset("group_leader")?,
            has_sample_flags: sample_flags.is_some().into(),
            typed_context: cast_to_kernel_context.is_some().into(),
            typed_task: btf.function("bpf_get_current_task_btf").is_some().into(),
            ..Layout::default()
        };
        // Only a driver that fills `data_src` looks inside this register.
        let raw_ibs = source == Source::Ibs && btf.structure("ibs_op_data3").is_none();
        if raw_ibs {
            layout.sample_raw = sample.offset("raw")?;
            layout.raw_record_frag_data = Members::of(&btf, "perf_raw_record").offset("frag")?
                + Members::of(&btf, "perf_raw_frag").offset("data")?;
        }
        // The context starts with the registers, whose size is the architecture's.
        if !cfg!(target_arch = "x86_64") {
            layout.sample_period = sample.offset("period")?;
        }
        if source == Source::Power && sample_flags.is_some() {
            layout.sample_ip = sample.offset("ip")?;
        }
        if source == Source::Counters {
            layout.context_event = context.offset("event")?;
            layout.event_attr = Members::of(&btf, "perf_event").offset("attr")?;
        }
        if spots {
            layout.task_mm = task.offset("mm")?;
            layout.mm_lock_seq =
                Members::of(&btf, "mm_struct").offset("mm_lock_seq").unwrap_or_default();
        }
        if cgroups {
            let (cgroup, node) = (Members::of(&btf, "cgroup"), Members::of(&btf, "kernfs_node"));
            layout.cgroup_root = cgroup.offset("root")?;
            layout.cgroup_root_hierarchy_id =
                Members::of(&btf, "cgroup_root").offset("hierarchy_id")?;
            layout.cgroup_state_parent =
                Members::of(&btf, "cgroup_subsys_state").offset("parent")?;
            layout.cgroup_kn = cgroup.offset("kn")?;
            layout.kernfs_node_id = node.offset("id")?;
            layout.kernfs_node_name = node.offset("name")?;
        }
        // It came with the change that has the kernel fill a sample before the program runs.
        let walks_page_tables = btf.function("perf_prepare_header").is_some();
        Ok(Self { layout, raw_ibs, walks_page_tables, cast_to_kernel_context })
    }

    /// The same kernel as if it had no kfuncs, if it has.
    pub fn without_kfuncs(&self) -> Option<Self> {
        let layout = Layout { typed_context: false.into(), ..self.layout };
        self.cast_to_kernel_context.map(|_| Self { layout, cast_to_kernel_context: None, ..*self })
    }

    /// Points the program's calls of the kfunc at it, or makes them pass their argument through.
    /// aya links kfuncs itself from 0.16 on.
    pub fn link(&self, object: &mut [u8]) {
        let call = |id: [u8; 4]| [[0x85, 0x20, 0, 0], id].concat();
        let replacement = match self.cast_to_kernel_context {
            Some(id) => call(id.to_le_bytes()),
            // r0 = r1
            None => vec![0xbf, 0x10, 0, 0, 0, 0, 0, 0],
        };
        let placeholder = call(KFUNC_PLACEHOLDER.to_le_bytes());
        // Instructions are eight bytes, and their sections are aligned to that.
        for instruction in object.chunks_exact_mut(8).filter(|bytes| **bytes == placeholder) {
            instruction.copy_from_slice(&replacement);
        }
    }
}

struct Members<'a> {
    name: &'static str,
    structure: Option<Structure<'a>>,
}

impl<'a> Members<'a> {
    fn of(btf: &'a Btf<'a>, name: &'static str) -> Self {
        Self { name, structure: btf.structure(name) }
    }

    fn offset(&self, member: &str) -> Result<u32> {
        self.structure.and_then(|structure| structure.offset(member)).ok_or_else(|| {
            Kind::Unsupported
                .because(format!("this kernel has no {}.{member}", self.name))
                .remedy("It needs CONFIG_BPF_EVENTS and CONFIG_CGROUPS, or a newer memsrc.")
        })
    }
}
