//! Waits until every BPF program that is running now has finished.
//!
//! The kernel does that after any update of a map of maps, on every configuration, where
//! `membarrier` would refuse on machines with tickless CPUs. So this keeps one for the purpose.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
};

use aya::maps::{Array, ArrayOfMaps, Map, MapData, MapError, MapType};

type Inner = Array<MapData, u32>;

pub struct Grace {
    outer: ArrayOfMaps<MapData, Inner>,
    inner: Inner,
}

impl Grace {
    pub fn new() -> Result<Self, MapError> {
        let inner = Inner::create(1, 0)?;
        let outer = MapData::from_fd(array_of_maps(&inner)?)?;
        Ok(Self { outer: Map::ArrayOfMaps(outer).try_into()?, inner })
    }

    pub fn wait(&mut self) -> Result<(), MapError> {
        self.outer.set(0, &self.inner, 0)
    }
}

/// aya creates such a map only from an object with BTF.
fn array_of_maps(inner: &Inner) -> io::Result<OwnedFd> {
    const BPF_MAP_CREATE: libc::c_int = 0;
    let inner = aya::maps::IterableMap::map(inner).fd().as_fd().as_raw_fd().cast_unsigned();
    // Type, key size, value size, entries, flags and the inner map: the start of `bpf_attr`.
    let attr = [MapType::ArrayOfMaps as u32, 4, 4, 1, 0, inner];
    // SAFETY: the kernel reads only the size that is passed.
    let fd =
        unsafe { libc::syscall(libc::SYS_bpf, BPF_MAP_CREATE, attr.as_ptr(), size_of_val(&attr)) };
    match fd.try_into() {
        // SAFETY: the descriptor is new and has no other owner.
        Ok(fd @ 0..) => Ok(unsafe { OwnedFd::from_raw_fd(fd) }),
        _ => Err(io::Error::last_os_error()),
    }
}
