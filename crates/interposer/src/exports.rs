//! comgr's own names, for callers built with `-fno-plt`, whose bindings the loader does not audit.

use core::arch::naked_asm;
use core::ffi::CStr;

use crate::comgr::{ERROR, call_at};
use crate::hooks::{FROM_EXPORT, Role};
use crate::libc::{self, Loaded};

/// None of these takes more than four arguments, so a fifth can say who called.
macro_rules! export {
    ($($name:ident $text:literal,)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            unsafe extern "C" fn named(a: usize, b: usize, c: usize, d: usize, caller: usize) -> u32 {
                // SAFETY: these are the arguments of the function of this name.
                unsafe { dispatch($text, [a, b, c, d, FROM_EXPORT, 0], caller) }
            }
            naked_asm!("mov r8, [rsp]", "jmp {}", sym named)
        }
    )*};
}

export! {
    amd_comgr_do_action c"amd_comgr_do_action",
    amd_comgr_data_set_add c"amd_comgr_data_set_add",
    amd_comgr_destroy_action_info c"amd_comgr_destroy_action_info",
    amd_comgr_action_info_set_device_lib_linking c"amd_comgr_action_info_set_device_lib_linking",
    amd_comgr_action_info_set_isa_name c"amd_comgr_action_info_set_isa_name",
    amd_comgr_action_info_set_working_directory_path c"amd_comgr_action_info_set_working_directory_path",
}

unsafe fn dispatch(name: &CStr, arguments: [usize; 6], caller: usize) -> u32 {
    let Some((next, role)) = real_function(name, caller).zip(Role::of(name.to_bytes())) else {
        return ERROR;
    };
    let file = |address| libc::file_at(address).map(|(name, _)| name);
    // Our own `dlsym` was audited and returned the audit copy's hook, unless the program removed
    // that copy.
    let is_hook = file(next) == file(name.as_ptr() as usize);
    // SAFETY: the caller vouches for the arguments.
    unsafe { if is_hook { call_at(next, arguments) } else { role.dispatch(next, arguments) } }
}

/// The function that the caller would have bound to without us: a global comgr, or else its own
/// dependency. After a tail call the caller is unknown, so any loaded comgr is used.
fn real_function(name: &CStr, caller: usize) -> Option<usize> {
    // SAFETY: the name is a C string.
    let global = Some(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) })
        .filter(|address| *address != 0);
    let beside_version =
        |library: Loaded| Loaded::at(library.symbol(c"amd_comgr_get_version")?)?.symbol(name);
    let sonames = [c"libamd_comgr.so.3", c"libamd_comgr.so.2", c"libamd_comgr.so"];
    global
        .or_else(|| beside_version(Loaded::at(caller)?))
        .or_else(|| sonames.iter().find_map(|soname| Loaded::named(soname)?.symbol(name)))
}
