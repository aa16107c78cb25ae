//! Hears at once when a CPU comes or goes. Where device events do not reach, as in some
//! containers, the next drain notices instead.

use std::os::fd::OwnedFd;

use rustix::{
    io::Errno,
    net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType, netlink},
};
use tokio::io::unix::AsyncFd;

use crate::error::{Context, Result};

const KERNEL_EVENTS: u32 = 1;

pub struct Hotplug(Option<AsyncFd<OwnedFd>>);

impl Hotplug {
    pub fn listen() -> Self {
        let socket = || {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let protocol = Some(netlink::KOBJECT_UEVENT);
            let socket =
                net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, protocol)?;
            net::bind(&socket, &netlink::SocketAddrNetlink::new(0, KERNEL_EVENTS))?;
            // SAFETY: an owned descriptor stays open and the same until it is dropped.
            Ok::<_, std::io::Error>(unsafe { AsyncFd::register(socket) }?)
        };
        Self(socket().inspect_err(|error| log::info!("no device events: {error}")).ok())
    }

    /// Waits until the CPUs may have changed.
    pub async fn changed(&self) -> Result<()> {
        let Some(socket) = &self.0 else { return std::future::pending().await };
        let mut start = [0; 64];
        loop {
            let mut ready = socket.readable().await.cannot("wait for device events")?;
            match net::recv(socket, &mut start, RecvFlags::empty()) {
                Ok((length, _)) if !concerns_a_cpu(&start[..length]) => {}
                Err(Errno::AGAIN) => ready.clear_ready(),
                // The socket overflowed, so such an event may have been lost.
                Ok(_) | Err(Errno::NOBUFS) => return Ok(()),
                Err(error) => return Err(error).cannot("read device events"),
            }
        }
    }
}

fn concerns_a_cpu(event: &[u8]) -> bool {
    let subject = event.strip_prefix(b"online@").or_else(|| event.strip_prefix(b"offline@"));
    subject.is_some_and(|path| path.starts_with(b"/devices/system/cpu/"))
}
