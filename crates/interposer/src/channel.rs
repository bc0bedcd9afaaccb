//! One connection to a supervisor. Every wait has a bound, and any failure is `None`.

use core::ffi::c_int;

use crate::libc::{self, Buffer, PollFd, SocketAddress};
use crate::wire;

/// A supervisor that is at work says so each second.
const MAX_SILENCE_MS: u64 = 10_000;
const TICK_MS: u64 = 500;
/// For a supervisor whose queue of connections is full.
const CONNECT_ATTEMPTS: u32 = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Closed,
    Silent,
}

pub struct Channel {
    socket: c_int,
    /// A system call for each small field would be most of a hit's time.
    unsent: [u8; 2048],
    length: usize,
    pub fault: Option<Fault>,
}

impl Channel {
    /// Takes over a socket that does not block.
    pub fn new(socket: c_int) -> Self {
        Self { socket, unsent: [0; 2048], length: 0, fault: None }
    }

    /// Begins a message. If the socket's file is gone, the abstract name may still be there.
    pub fn open(path: &[u8], message: u64) -> Option<Self> {
        let attempts = if message == wire::CALL { CONNECT_ATTEMPTS } else { 1 };
        let mut channel =
            [0, 1].into_iter().find_map(|start| Self::connect(path, start, attempts))?;
        [wire::MAGIC, wire::VERSION, message]
            .into_iter()
            .try_for_each(|it| channel.put_number(it))?;
        Some(channel)
    }

    fn connect(path: &[u8], start: usize, attempts: u32) -> Option<Self> {
        let mut address = SocketAddress { family: libc::AF_UNIX, path: [0; 108] };
        address.path.get_mut(start..start + path.len())?.copy_from_slice(path);
        let length = (size_of::<u16>() + start + path.len()) as u32;
        let kind = libc::SOCK_STREAM | libc::O_NONBLOCK | libc::O_CLOEXEC;
        let socket = Some(libc::socket(libc::AF_UNIX.into(), kind, 0)).filter(|it| *it >= 0)?;
        let channel = Self::new(socket);
        let mut peer = [u32::MAX; 3];
        let mut size = 12;
        // SAFETY: the lengths are those of the address and of a `struct ucred`.
        unsafe {
            for attempt in 1.. {
                if libc::connect(socket, &address, length) == 0 {
                    break;
                } else if libc::errno() != libc::EAGAIN || attempt >= attempts {
                    return None;
                }
                libc::usleep(10_000);
            }
            libc::getsockopt(
                socket,
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                peer.as_mut_ptr(),
                &mut size,
            );
        }
        // Once the supervisor is gone, another user could put a socket in its place.
        (peer[1] == libc::geteuid()).then_some(channel)
    }

    pub fn put_number(&mut self, number: u64) -> Option<()> {
        self.put(&number.to_le_bytes())
    }

    pub fn put_text(&mut self, bytes: &[u8]) -> Option<()> {
        self.put_number(bytes.len() as u64)?;
        self.put(bytes)
    }

    pub fn put(&mut self, bytes: &[u8]) -> Option<()> {
        match self.unsent.get_mut(self.length..self.length + bytes.len()) {
            Some(room) => {
                room.copy_from_slice(bytes);
                self.length += bytes.len();
                Some(())
            }
            None => self.flush().and_then(|()| self.checked(send(self.socket, bytes))),
        }
    }

    pub fn flush(&mut self) -> Option<()> {
        let length = core::mem::take(&mut self.length);
        self.checked(send(self.socket, self.unsent.get(..length)?))
    }

    pub fn number(&mut self) -> Option<u64> {
        let mut bytes = [0; 8];
        self.fill(&mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    pub fn text(&mut self) -> Option<Buffer> {
        let mut text = Buffer::new(self.number()? as usize)?;
        self.fill(text.bytes()).map(|()| text)
    }

    pub fn fill(&mut self, mut room: &mut [u8]) -> Option<()> {
        let socket = self.socket;
        while !room.is_empty() {
            // SAFETY: the pointer and the length are those of one slice.
            let receive = || unsafe { libc::recv(socket, room.as_mut_ptr(), room.len(), 0) };
            let length = self.checked(transfer(socket, libc::POLLIN, receive))?;
            room = room.get_mut(length..)?;
        }
        Some(())
    }

    fn checked<T>(&mut self, result: Result<T, Fault>) -> Option<T> {
        result.map_err(|fault| self.fault = Some(fault)).ok()
    }
}

/// Repeats the call until it moves some bytes. Time in which we were suspended does not count.
fn transfer(
    descriptor: c_int,
    events: i16,
    mut call: impl FnMut() -> isize,
) -> Result<usize, Fault> {
    let mut waited = 0;
    loop {
        match call() {
            length @ 1.. => return Ok(length as usize),
            -1 if [libc::EAGAIN, libc::EINTR].contains(&libc::errno()) => {}
            _ => return Err(Fault::Closed),
        }
        if waited > MAX_SILENCE_MS {
            return Err(Fault::Silent);
        }
        let before = libc::milliseconds();
        libc::poll(&mut PollFd { descriptor, events, ready: 0 }, 1, TICK_MS as c_int);
        waited += (libc::milliseconds() - before).min(TICK_MS);
    }
}

fn send(socket: c_int, mut bytes: &[u8]) -> Result<(), Fault> {
    while !bytes.is_empty() {
        // SAFETY: the pointer and the length are those of one slice.
        let send =
            || unsafe { libc::send(socket, bytes.as_ptr(), bytes.len(), libc::MSG_NOSIGNAL) };
        bytes = bytes.get(transfer(socket, libc::POLLOUT, send)?..).unwrap_or_default();
    }
    Ok(())
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: the socket is ours, and is not used again.
        unsafe { libc::close(self.socket) };
    }
}
