//! The hooks between a caller and comgr's functions.

use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize, Ordering::SeqCst};

use crate::comgr::{ERROR, Function, call_at};
use crate::elf::LinkMap;
use crate::wire::{HAS_UNKNOWN_SETTING, LINKS_DEVICE_LIBRARIES};
use crate::{marks, order, route};

#[derive(Clone, Copy)]
enum Role {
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

impl Role {
    fn of(symbol: &[u8]) -> Option<Self> {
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
    /// `real` is the file's function of this role, and these are its caller's arguments.
    unsafe fn dispatch(self, file: &'static LinkMap, real: usize, arguments: [usize; 6]) -> u32 {
        let [a, b, c, d, ..] = arguments;
        match self {
            Self::DoAction => {
                // SAFETY: as above.
                if let Some(status) = unsafe { route::forward(file, real, a as u32, [b, c, d]) } {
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
    is_taken: AtomicBool,
    file: AtomicPtr<LinkMap>,
    real: AtomicUsize,
    role: AtomicU8,
}

macro_rules! hooks {
    ($($row:literal)*) => { [$(hooks!(@ $row: 0 1 2 3 4 5 6 7)),*] };
    (@ $row:literal: $($column:literal)*) => { [$(hook::<{ 8 * $row + $column }> as Function),*] };
}

static HOOKS: [[Function; 8]; 8] = hooks!(0 1 2 3 4 5 6 7);
static SLOTS: [Slot; 64] = [const {
    Slot {
        is_taken: AtomicBool::new(false),
        file: AtomicPtr::new(core::ptr::null_mut()),
        real: AtomicUsize::new(0),
        role: AtomicU8::new(0),
    }
}; 64];

unsafe extern "C" fn hook<const SLOT: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> u32 {
    let Slot { file, real, role, .. } = &SLOTS[SLOT];
    let role = ROLES[usize::from(role.load(SeqCst)) % ROLES.len()];
    // SAFETY: the slot was filled before this hook's address was given out.
    unsafe { role.dispatch(&*file.load(SeqCst), real.load(SeqCst), [a, b, c, d, e, f]) }
}

extern "C" fn fail() -> u32 {
    ERROR
}

/// # Safety
/// The loader has mapped this comgr, and not yet relocated it.
pub unsafe fn install(file: &'static LinkMap) {
    // SAFETY: as above.
    let redirected = unsafe {
        file.redirect(|symbol| hook_for(file, symbol.address?, Role::of(symbol.name.to_bytes())?))
    };
    if redirected.is_none() {
        route::unsandboxed(b"its symbol table cannot be replaced");
    }
}

/// The slots stay filled: at exit, other threads may still call them.
pub fn release(file: &LinkMap) {
    for slot in SLOTS.iter().filter(|slot| core::ptr::eq(slot.file.load(SeqCst), file)) {
        slot.is_taken.store(false, SeqCst);
    }
}

/// The address to bind callers to, in place of the real function's.
fn hook_for(file: &'static LinkMap, real: usize, role: Role) -> Option<usize> {
    let mut slots = SLOTS.iter().zip(HOOKS.as_flattened());
    let Some((slot, hook)) = slots.find(|(slot, _)| !slot.is_taken.swap(true, SeqCst)) else {
        marks::HAS_LOST_TRACK.store(true, SeqCst);
        let is_refused = matches!(role, Role::DoAction)
            && route::unsandboxed(b"the program has loaded too many comgrs").is_some();
        return is_refused.then_some(fail as *const () as usize);
    };
    slot.file.store(core::ptr::from_ref(file).cast_mut(), SeqCst);
    slot.real.store(real, SeqCst);
    slot.role.store(role as u8, SeqCst);
    Some(*hook as usize)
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
