//! The hooks between a caller and comgr's functions.

use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst};

use crate::comgr::{ERROR, Function, call_at};
use crate::wire::{HAS_UNKNOWN_SETTING, IS_LINKED, LINKS_DEVICE_LIBRARIES};
use crate::{marks, order, route};

#[derive(Clone, Copy)]
pub enum Role {
    DoAction,
    Destroy,
    SetIsa,
    SetWorkingDirectory,
    SetDeviceLibLinking,
    UnknownSetter,
    AddToSet,
}

const ROLES: [Role; 7] = [
    Role::DoAction,
    Role::Destroy,
    Role::SetIsa,
    Role::SetWorkingDirectory,
    Role::SetDeviceLibLinking,
    Role::UnknownSetter,
    Role::AddToSet,
];

/// Setters whose effect can be read back, or does not affect the result.
const TRANSPARENT_SETTERS: [&[u8]; 8] = [
    b"language",
    b"logging",
    b"option_list",
    b"options",
    b"bundle_entry_ids",
    b"vfs",
    b"block_sizes",
    b"package_entry_ids",
];

/// `exports` passes this as a fifth argument of `amd_comgr_do_action`, which takes four.
pub const FROM_EXPORT: usize = usize::from_le_bytes(*b"exported");

impl Role {
    pub fn of(symbol: &[u8]) -> Option<Self> {
        match symbol.strip_prefix(b"amd_comgr_")? {
            b"do_action" => Some(Self::DoAction),
            b"data_set_add" => Some(Self::AddToSet),
            b"destroy_action_info" => Some(Self::Destroy),
            b"action_info_set_isa_name" => Some(Self::SetIsa),
            b"action_info_set_working_directory_path" => Some(Self::SetWorkingDirectory),
            b"action_info_set_device_lib_linking" => Some(Self::SetDeviceLibLinking),
            other => {
                let setting = other.strip_prefix(b"action_info_set_")?;
                (!TRANSPARENT_SETTERS.contains(&setting)).then_some(Self::UnknownSetter)
            }
        }
    }

    /// # Safety
    /// `real` is the function of this role, and these are its caller's arguments.
    pub unsafe fn dispatch(self, real: usize, arguments: [usize; 6]) -> u32 {
        let [a, b, c, d, e, _] = arguments;
        let flags = if e == FROM_EXPORT { IS_LINKED } else { 0 };
        match self {
            Self::DoAction => {
                // SAFETY: as above.
                if let Some(status) = unsafe { route::forward(real, a as u32, [b, c, d], flags) } {
                    return status;
                }
            }
            Self::Destroy => marks::forget(a),
            _ => {}
        }
        // SAFETY: as above.
        let status = unsafe { call_at(real, arguments) };
        // SAFETY: a setter of a text has just read it.
        let has_text = || b != 0 && unsafe { *(b as *const u8) } != 0;
        match self {
            Self::SetIsa if status == 0 => marks::set(a, marks::HAS_ISA, has_text()),
            Self::SetWorkingDirectory if status == 0 => {
                marks::set(a, marks::HAS_WORKING_DIRECTORY, has_text())
            }
            Self::SetDeviceLibLinking => marks::set(a, LINKS_DEVICE_LIBRARIES, b as u8 != 0),
            Self::UnknownSetter => marks::set(a, HAS_UNKNOWN_SETTING, true),
            Self::AddToSet if status == 0 => order::note(a, b),
            _ => {}
        }
        status
    }
}

/// A program may load several comgrs, so each real function gets a hook of its own.
struct Slot {
    real: AtomicUsize,
    role: AtomicU8,
}

macro_rules! hooks {
    ($($slot:literal)*) => { [$(hook::<$slot> as Function),*] };
}

const COUNT: usize = 32;
static HOOKS: [Function; COUNT] =
    hooks!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
static SLOTS: [Slot; COUNT] =
    [const { Slot { real: AtomicUsize::new(0), role: AtomicU8::new(0) } }; COUNT];

unsafe extern "C" fn hook<const SLOT: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> u32 {
    let Slot { real, role } = &SLOTS[SLOT];
    // SAFETY: the slot was filled before this hook's address was given out.
    unsafe {
        ROLES[usize::from(role.load(SeqCst)) % ROLES.len()]
            .dispatch(real.load(SeqCst), [a, b, c, d, e, f])
    }
}

extern "C" fn fail() -> u32 {
    ERROR
}

/// The address to bind callers to, in place of the real function's.
pub fn hook_for(real: usize, role: Role) -> usize {
    let claim = |(slot, _): &(&Slot, Function)| {
        slot.real
            .compare_exchange(0, real, SeqCst, SeqCst)
            .map_or_else(|other| other == real, |_| true)
    };
    let Some((slot, hook)) = SLOTS.iter().zip(HOOKS).find(claim) else {
        marks::HAS_LOST_TRACK.store(true, SeqCst);
        let is_refused = matches!(role, Role::DoAction)
            && route::unsandboxed(b"the program has loaded comgr too many times").is_some();
        return if is_refused { fail as *const () as usize } else { real };
    };
    slot.role.store(role as u8, SeqCst);
    hook as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setter_that_is_not_known_is_hooked() {
        let role = |name: &str| Role::of(name.as_bytes());
        assert!(matches!(role("amd_comgr_action_info_set_novel"), Some(Role::UnknownSetter)));
        assert!(
            role("amd_comgr_action_info_set_language").is_none() && role("do_action").is_none()
        );
    }
}
