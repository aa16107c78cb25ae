//! Which NUMA node holds which physical memory.

use std::{fs, path::PathBuf};

use memsrc_common::tables::{NO_NODE, Node};

use super::{CpuList, Host, entries};

/// Physical memory in blocks of equal size, each with its node.
#[derive(Debug, PartialEq, Eq)]
pub struct MemoryBlocks {
    /// The size of a block as a power of two.
    pub shift: u32,
    pub nodes: Vec<Node>,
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
            .and_then(|text| u64::from_str_radix(text.trim(), 16).ok())
            .filter(|size| size.is_power_of_two());
        let Some(size) = size else {
            return MemoryBlocks { shift: u64::BITS - 1, nodes: vec![NO_NODE] };
        };
        let mut owners = vec![None];
        for (node, folder) in self.nodes() {
            for block in entries(&folder).iter().filter_map(|(name, _)| numbered(name, "memory")) {
                let block = block as usize;
                owners.resize(owners.len().max(block + 1), None);
                // A block that straddles two nodes is listed under both.
                owners[block] = Some(owners[block].map_or(node.into(), |_| NO_NODE));
            }
        }
        let nodes = owners.into_iter().map(|owner| owner.unwrap_or(NO_NODE)).collect();
        MemoryBlocks { shift: size.ilog2(), nodes }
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
        let blocks = ["node0/memory0", "node0/memory1", "node2/memory1", "node2/memory3"];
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
            MemoryBlocks { shift: 27, nodes: vec![0, NO_NODE, NO_NODE, 2] }
        );
    }
}
