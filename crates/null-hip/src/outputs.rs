//! The values that a call returns through its arguments.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{SUCCESS, Status};

/// Answers through a pointer that may be null.
pub fn put<T>(place: Option<&mut T>, value: T) -> Status {
    if let Some(place) = place {
        *place = value;
    }
    SUCCESS
}

/// Distinct, and not one of the small numbers that name the default streams.
pub extern "C" fn handle() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(16, Relaxed)
}

pub extern "C" fn create(new: Option<&mut usize>) -> Status {
    put(new, handle())
}
