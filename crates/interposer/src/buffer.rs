//! Memory for texts of any size. The program's heap is left alone.

use core::ptr::NonNull;

use crate::sys;

const PAGE: usize = 4096;

pub struct Buffer {
    start: *mut u8,
    capacity: usize,
    length: usize,
}

impl Buffer {
    pub const fn new() -> Self {
        Self { start: NonNull::dangling().as_ptr(), capacity: 0, length: 0 }
    }

    /// Discards the contents, and returns room for as many bytes. A NUL follows that room.
    pub fn reset(&mut self, length: usize) -> Option<&mut [u8]> {
        if length >= self.capacity {
            let capacity = length.checked_add(PAGE)?.checked_next_power_of_two()?;
            *self = Self { start: sys::map(capacity)?, capacity, length };
        }
        self.length = length;
        // SAFETY: the capacity is greater than the length.
        unsafe { self.start.add(length).write(0) };
        Some(self.bytes())
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: this many bytes are mapped, and only this buffer has them.
        unsafe { core::slice::from_raw_parts_mut(self.start, self.length) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.capacity > 0 {
            // SAFETY: the pages are ours, and are not used again.
            let _ = unsafe { sys::call(sys::MUNMAP, [self.start as usize, self.capacity]) };
        }
    }
}
