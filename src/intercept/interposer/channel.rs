//! One connection to the supervisor. Any failure is `None`, and ends in a call to the real comgr.

use core::ffi::c_int;

use crate::libc::{self, Buffer, SocketAddress};
use crate::wire::SOCKET_VARIABLE;

pub struct Channel {
    socket: c_int,
    /// A system call for each small field would be most of a hit's time.
    unsent: Buffer,
    length: usize,
}

fn retried(mut call: impl FnMut() -> isize) -> isize {
    loop {
        let result = call();
        // SAFETY: each thread has its own `errno`.
        if result >= 0 || unsafe { *libc::__errno_location() } != libc::EINTR {
            return result;
        }
    }
}

impl Channel {
    pub fn open() -> Option<Self> {
        let path = libc::variables()?
            .find_map(|entry| entry.strip_prefix(SOCKET_VARIABLE.as_bytes())?.strip_prefix(b"="))?;
        let mut address = SocketAddress { family: libc::AF_UNIX, path: [0; 108] };
        address.path.get_mut(..path.len())?.copy_from_slice(path);
        let unsent = Buffer::new(32 << 10)?;
        let socket = Some(libc::socket(libc::AF_UNIX.into(), libc::SOCK_STREAM_CLOEXEC, 0))
            .filter(|it| *it >= 0)?;
        let channel = Self { socket, unsent, length: 0 };
        let mut peer = [0_u32; 3];
        let mut size = 12;
        // SAFETY: the lengths are those of the address and of a `struct ucred`.
        let is_connected = unsafe {
            retried(|| libc::connect(socket, &address, size_of::<SocketAddress>() as u32) as isize)
                == 0
                && libc::getsockopt(
                    socket,
                    libc::SOL_SOCKET,
                    libc::SO_PEERCRED,
                    peer.as_mut_ptr(),
                    &mut size,
                ) == 0
        };
        // Once the supervisor is gone, another user could put a socket in its place.
        (is_connected && peer[1] == libc::geteuid()).then_some(channel)
    }

    pub fn put_number(&mut self, number: u64) -> Option<()> {
        self.put(&number.to_le_bytes())
    }

    pub fn put_text(&mut self, bytes: &[u8]) -> Option<()> {
        self.put_number(bytes.len() as u64)?;
        self.put(bytes)
    }

    fn put(&mut self, bytes: &[u8]) -> Option<()> {
        match self.unsent.bytes().get_mut(self.length..self.length + bytes.len()) {
            Some(room) => {
                room.copy_from_slice(bytes);
                self.length += bytes.len();
                Some(())
            }
            None => self.flush().and_then(|()| send(self.socket, bytes)),
        }
    }

    pub fn flush(&mut self) -> Option<()> {
        send(self.socket, self.unsent.bytes().get(..core::mem::take(&mut self.length))?)
    }

    pub fn number(&mut self) -> Option<u64> {
        let mut bytes = [0; 8];
        self.fill(&mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    pub fn text(&mut self) -> Option<Buffer> {
        let mut text = Buffer::new(self.number()? as usize)?;
        self.fill(text.bytes()).map(|()| text)
    }

    fn fill(&mut self, mut room: &mut [u8]) -> Option<()> {
        while !room.is_empty() {
            // SAFETY: the pointer and the length are those of one slice.
            let length =
                retried(|| unsafe { libc::recv(self.socket, room.as_mut_ptr(), room.len(), 0) });
            room = room.get_mut(usize::try_from(length).ok().filter(|length| *length > 0)?..)?;
        }
        Some(())
    }
}

fn send(socket: c_int, mut bytes: &[u8]) -> Option<()> {
    while !bytes.is_empty() {
        // SAFETY: the pointer and the length are those of one slice.
        let length = retried(|| unsafe {
            libc::send(socket, bytes.as_ptr(), bytes.len(), libc::MSG_NOSIGNAL)
        });
        bytes = bytes.get(usize::try_from(length).ok()?..)?;
    }
    Some(())
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: the socket is ours, and is not used again.
        unsafe { libc::close(self.socket) };
    }
}
