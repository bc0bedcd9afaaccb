//! Gives a closure the address of a C function.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The first five arguments, if they are integers or pointers.
pub type Arguments = [usize; 5];
type Body = Box<dyn Fn(Arguments) -> usize + Send + Sync>;

/// HIP has about 500 functions, and a process may load it twice.
const COUNT: usize = 2048;
/// A `mov` and a `jmp`.
const SIZE: usize = 11;

static BODIES: [OnceLock<Body>; COUNT] = [const { OnceLock::new() }; COUNT];

/// Each entry passes its number as a sixth argument.
#[unsafe(naked)]
extern "C" fn entries() {
    std::arch::naked_asm!(
        ".set .Lnumber, 0",
        ".rept {count}",
        ".byte 0x41, 0xb9; .long .Lnumber",
        ".byte 0xe9; .long 2f - . - 4",
        ".set .Lnumber, .Lnumber + 1",
        ".endr",
        "2: jmp {dispatch}",
        count = const COUNT,
        dispatch = sym dispatch,
    )
}

extern "C" fn dispatch(a: usize, b: usize, c: usize, d: usize, e: usize, number: u32) -> usize {
    BODIES[number as usize].get().expect("its address was given out")([a, b, c, d, e])
}

/// `None` once all are taken.
pub fn of(body: impl Fn(Arguments) -> usize + Send + Sync + 'static) -> Option<usize> {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let number = NEXT.fetch_add(1, Relaxed);
    BODIES.get(number)?.set(Box::new(body)).ok()?;
    Some(entries as *const () as usize + SIZE * number)
}

/// # Safety
/// The arguments begin with the function's own. A surplus one does no harm.
pub unsafe fn call(function: usize, [a, b, c, d, e]: Arguments) -> usize {
    // It is declared as variadic for the sake of `open`.
    type Function = unsafe extern "C" fn(usize, ...) -> usize;
    // SAFETY: as above.
    unsafe { std::mem::transmute::<usize, Function>(function)(a, b, c, d, e) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_closure_gets_its_own_calls() {
        let thunks = [1, 2, 3].map(|factor| of(move |[a, .., e]| factor * a + e).unwrap());
        // SAFETY: they take five words.
        assert_eq!(thunks.map(|it| unsafe { call(it, [10, 0, 0, 0, 5]) }), [15, 25, 35]);
    }
}
