//! Which NUMA node holds which physical memory.

use std::{fs, path::PathBuf};

use memsrc_common::tables::{EXPANDER, NO_NODE, Node};

use super::{CpuList, Host, entries};

/// 512 TiB in the smallest blocks that x86 has.
const MOST_BLOCKS: u32 = 1 << 22;

/// Physical memory in blocks of equal size, each with its node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemoryBlocks {
    /// The size of a block as a power of two.
    pub shift: u32,
    pub nodes: Vec<Node>,
}

impl MemoryBlocks {
    /// From each block's number and node. A block that straddles two nodes is listed under both.
    pub fn new(size: u64, blocks: impl IntoIterator<Item = (u32, Node)>) -> Self {
        if !size.is_power_of_two() {
            return Self { shift: u64::BITS - 1, nodes: vec![NO_NODE] };
        }
        let mut owners = vec![None];
        for (block, node) in blocks.into_iter().filter(|&(block, _)| block < MOST_BLOCKS) {
            let block = block as usize;
            owners.resize(owners.len().max(block + 1), None);
            owners[block] = Some(owners[block].map_or(node, |_| NO_NODE));
        }
        Self {
            shift: size.ilog2(),
            nodes: owners.into_iter().map(|owner| owner.unwrap_or(NO_NODE)).collect(),
        }
    }

    pub fn has_expander(&self) -> bool {
        self.nodes.iter().any(|&node| node != NO_NODE && node & EXPANDER != 0)
    }

    pub fn node_of(&self, physical_address: u64) -> Node {
        let block =
            usize::try_from(physical_address >> self.shift).ok().filter(|_| physical_address != 0);
        block.and_then(|block| self.nodes.get(block)).copied().unwrap_or(NO_NODE)
    }
}

/// Whether a node without CPUs is CXL memory on the processor of this name. Xeon Max has its HBM
/// on such nodes.
pub fn expanders_are_cxl(processor: Option<&str>) -> bool {
    !processor.is_some_and(|name| name.contains("CPU Max"))
}

impl Host {
    /// How many nodes are online, those without CPUs included.
    pub fn node_count(&self) -> usize {
        self.value("sys/devices/system/node/online").map_or(1, |nodes: CpuList| nodes.len())
    }

    /// Each node with its folder.
    pub(super) fn nodes(&self) -> impl Iterator<Item = (u32, PathBuf)> {
        let entries = entries(&self.path("sys/devices/system/node")).into_iter();
        entries.filter_map(|(name, folder)| Some((numbered(&name, "node")?, folder)))
    }

    /// Without memory hotplug support the kernel lists no blocks, and no page has a known node.
    pub fn memory_blocks(&self) -> MemoryBlocks {
        let size = fs::read_to_string(self.path("sys/devices/system/memory/block_size_bytes"))
            .ok()
            .and_then(|text| u64::from_str_radix(text.trim(), 16).ok());
        let blocks = self.nodes().flat_map(|(node, folder)| {
            let entries = entries(&folder);
            // The links to its CPUs stay while they are offline.
            let has_cpus = entries.iter().any(|(name, _)| numbered(name, "cpu").is_some());
            let node = Node::from(node) | if has_cpus { 0 } else { EXPANDER };
            entries
                .into_iter()
                .filter_map(move |(name, _)| Some((numbered(&name, "memory")?, node)))
        });
        MemoryBlocks::new(size.unwrap_or(0), blocks)
    }
}

fn numbered(name: &str, prefix: &str) -> Option<u32> {
    name.strip_prefix(prefix)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fake::FakeHost;

    #[test]
    fn holes_and_straddling_blocks_have_no_node() {
        let blocks =
            ["node0/cpu0", "node0/memory0", "node0/memory1", "node2/memory1", "node2/memory3"];
        let host = blocks
            .iter()
            .fold(FakeHost::amd(), |host, block| {
                host.file(&format!("sys/devices/system/node/{block}"), "")
            })
            .file("sys/devices/system/node/node0/memory_failure", "")
            .file("sys/devices/system/node/online", "0,2")
            .file("sys/devices/system/memory/block_size_bytes", "8000000");
        assert_eq!(host.node_count(), 2);
        assert_eq!(
            host.memory_blocks(),
            MemoryBlocks { shift: 27, nodes: vec![0, NO_NODE, NO_NODE, 2 | EXPANDER] }
        );
    }
}
