//! The levels, coarse enough for one column each.

use memsrc_common::Level;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    L1,
    Lfb,
    L2,
    L3,
    Peer,
    Dram,
    Remote,
    Cxl,
    Io,
    /// Known only to be past L3.
    L3Miss,
    Other,
}

impl Place {
    pub const ALL: [Self; 11] = {
        use Place::{Cxl, Dram, Io, L1, L2, L3, L3Miss, Lfb, Other, Peer, Remote};
        [L1, Lfb, L2, L3, Peer, L3Miss, Dram, Remote, Cxl, Io, Other]
    };

    pub const fn of(level: Level) -> Self {
        match level {
            Level::L1 => Self::L1,
            Level::Lfb => Self::Lfb,
            Level::L2 => Self::L2,
            Level::L3 => Self::L3,
            Level::PeerCache | Level::RemoteCache => Self::Peer,
            Level::Dram => Self::Dram,
            Level::RemoteDram => Self::Remote,
            Level::Cxl => Self::Cxl,
            Level::Io => Self::Io,
            Level::L3Miss => Self::L3Miss,
            Level::L4 | Level::Pmem | Level::Uncached | Level::L1Miss | Level::Unknown => {
                Self::Other
            }
        }
    }

    pub fn holds(self) -> impl Fn(Level) -> bool {
        move |level| Self::of(level) == self
    }
}
