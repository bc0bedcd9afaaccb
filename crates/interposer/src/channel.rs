//! One connection to a supervisor. Every wait has a bound, and any failure is `None`.

use crate::buffer::Buffer;
use crate::sys::{self, Errno, address, place};
use crate::wire;

const AF_UNIX: u8 = 1;
/// `SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC`.
const SOCKET_KIND: usize = 1 | 0o4000 | sys::O_CLOEXEC;
const SOL_SOCKET: usize = 1;
const SO_PEERCRED: usize = 17;
const MSG_NOSIGNAL: usize = 0x4000;
const POLLIN: i32 = 1;
const POLLOUT: i32 = 4;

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
    pub socket: usize,
    /// A system call for each small field would be most of a hit's time.
    unsent: [u8; 2048],
    length: usize,
    pub fault: Option<Fault>,
}

impl Channel {
    fn new(socket: usize) -> Self {
        Self { socket, unsent: [0; 2048], length: 0, fault: None }
    }

    pub fn pair() -> Option<[Self; 2]> {
        let mut ends = [0_u32; 2];
        // SAFETY: it writes two descriptors.
        unsafe { sys::call(sys::SOCKETPAIR, [AF_UNIX.into(), SOCKET_KIND, 0, place(&mut ends)]) }
            .ok()?;
        Some(ends.map(|end| Self::new(end as usize)))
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
        // A `struct sockaddr_un`: the family has two bytes.
        let mut name = [0; 110];
        let length = 2 + start + path.len();
        name[0] = AF_UNIX;
        name.get_mut(2 + start..length)?.copy_from_slice(path);
        let (mut peer, mut size) = ([u32::MAX; 3], 12_u32);
        // SAFETY: the lengths are those of the address and of a `struct ucred`.
        let channel = unsafe {
            let socket = sys::call(sys::SOCKET, [AF_UNIX.into(), SOCKET_KIND]).ok()?;
            let channel = Self::new(socket);
            for attempt in 1.. {
                match sys::call(sys::CONNECT, [socket, address(&name), length]) {
                    Ok(_) => break,
                    Err(sys::EAGAIN) if attempt < attempts => sys::poll(-1, 0, 10),
                    Err(_) => return None,
                }
            }
            let (peer, size) = (place(&mut peer), place(&mut size));
            sys::call(sys::GETSOCKOPT, [socket, SOL_SOCKET, SO_PEERCRED, peer, size]).ok()?;
            channel
        };
        // Once the supervisor is gone, another user could put a socket in its place.
        (peer[1] as usize == sys::user_id()?).then_some(channel)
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

    pub fn text<'a>(&mut self, buffer: &'a mut Buffer) -> Option<&'a [u8]> {
        let text = buffer.reset(self.number()? as usize)?;
        self.fill(text).map(|()| &*text)
    }

    pub fn fill(&mut self, mut room: &mut [u8]) -> Option<()> {
        let socket = self.socket;
        while !room.is_empty() {
            // SAFETY: the pointer and the length are those of one slice.
            let receive = || unsafe { sys::call(sys::READ, [socket, place(room), room.len()]) };
            let length = self.checked(transfer(socket, POLLIN, receive))?;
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
    descriptor: usize,
    events: i32,
    mut call: impl FnMut() -> Result<usize, Errno>,
) -> Result<usize, Fault> {
    let mut waited = 0;
    loop {
        match call() {
            Ok(length @ 1..) => return Ok(length),
            Err(sys::EAGAIN | sys::EINTR) => {}
            _ => return Err(Fault::Closed),
        }
        if waited > MAX_SILENCE_MS {
            return Err(Fault::Silent);
        }
        let before = sys::milliseconds();
        sys::poll(descriptor as i32, events, TICK_MS);
        waited += (sys::milliseconds() - before).min(TICK_MS);
    }
}

fn send(socket: usize, mut bytes: &[u8]) -> Result<(), Fault> {
    while !bytes.is_empty() {
        // SAFETY: the pointer and the length are those of one slice.
        let send = || unsafe {
            sys::call(sys::SENDTO, [socket, address(bytes), bytes.len(), MSG_NOSIGNAL])
        };
        bytes = bytes.get(transfer(socket, POLLOUT, send)?..).unwrap_or_default();
    }
    Ok(())
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: the socket is ours, and is not used again.
        let _ = unsafe { sys::call(sys::CLOSE, [self.socket]) };
    }
}
