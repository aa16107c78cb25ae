//! The words that every output uses for what a sample did.

/// Defines an enum whose variants are numbered from 0 and have a stable public name.
macro_rules! vocabulary {
    ($(#[$doc:meta])* $type:ident { $($variant:ident $name:literal $meaning:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        pub enum $type {
            $(#[doc = $meaning] $variant,)+
        }

        impl $type {
            /// Every value, in the order of its number.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The name in JSON, CSV and metrics.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }

            /// The inverse of [`Self::name`].
            pub fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| value.name().eq_ignore_ascii_case(name))
            }

            /// What the name stands for, in plain words.
            pub const fn meaning(self) -> &'static str {
                match self {
                    $(Self::$variant => $meaning,)+
                }
            }
        }
    };
}

vocabulary! {
    /// The kind of a memory operation.
    Op {
        Load "load" "a read of data",
        Store "store" "a write of data",
        Prefetch "prefetch" "a read ahead of its use",
        Exec "exec" "an instruction fetch",
        Fault "fault" "a page fault",
        // Its samples have no level. That place holds the index of their event instead.
        Event "event" "a counted event without a data source",
    }
}

vocabulary! {
    /// What served an access, nearest first.
    Level {
        L1 "l1" "the core's first-level cache",
        Lfb "lfb" "a miss already under way",
        L2 "l2" "the second-level cache",
        L3 "l3" "the shared last-level cache",
        L4 "l4" "a cache in front of memory",
        PeerCache "peer_cache" "another core's cache on this node",
        RemoteCache "remote_cache" "a cache on another node",
        Dram "dram" "memory on this node",
        RemoteDram "remote_dram" "memory on another node",
        Pmem "pmem" "persistent memory",
        Cxl "cxl" "CXL-attached memory",
        Io "io" "a device",
        Uncached "uncached" "memory that is never cached",
        L1Miss "l1_miss" "somewhere beyond L1",
        L3Miss "l3_miss" "somewhere beyond L3",
        Unknown "unknown" "not reported",
    }
}

vocabulary! {
    /// What the other caches answered.
    Snoop {
        Hitm "hitm" "another cache held the line modified",
        Peer "peer" "a peer cache sent the line",
        Fwd "fwd" "another cache forwarded a clean copy",
        Hit "hit" "another cache held a clean copy",
        Miss "miss" "no other cache held the line",
        None "none" "no other cache was asked",
        Unknown "unknown" "not reported",
    }
}

vocabulary! {
    /// How the address was translated.
    Tlb {
        Hit "hit" "the translation was cached",
        Miss "miss" "the page tables were walked",
        Unknown "unknown" "not reported",
    }
}

impl Level {
    /// Whether an access at this level is known not to have hit L1.
    pub const fn missed_l1(self) -> bool {
        !matches!(self, Self::L1 | Self::Unknown)
    }
}
