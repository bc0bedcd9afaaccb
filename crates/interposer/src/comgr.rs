//! The program's own comgr, through which a call is read and its results are made.
//!
//! Every handle here is one that the program passed or that comgr has just made, and comgr checks
//! for null ones.

use core::ffi::CStr;

use crate::buffer::Buffer;
use crate::elf::LinkMap;
use crate::sys::{address, place};

/// `AMD_COMGR_STATUS_ERROR`.
pub const ERROR: u32 = 1;

/// Every hooked function takes at most six words, which are passed in registers.
pub type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> u32;

/// # Safety
/// The arguments begin with the function's own. It ignores the registers that hold the rest.
pub unsafe fn call_at(function: usize, [a, b, c, d, e, f]: [usize; 6]) -> u32 {
    // SAFETY: as above.
    unsafe { core::mem::transmute::<usize, Function>(function)(a, b, c, d, e, f) }
}

pub fn is_named_so(file: &LinkMap) -> bool {
    file.file_name().windows(9).any(|part| part == b"amd_comgr")
}

pub struct Comgr {
    file: &'static LinkMap,
    /// If the file is only a wrapper around some of comgr's functions, the comgr that has the rest.
    wrapped: Option<&'static LinkMap>,
}

impl Comgr {
    pub fn of(file: &'static LinkMap) -> Self {
        let is_whole = |it: &&LinkMap| it.lookup(c"amd_comgr_create_data").is_some();
        let mut others = file.others().filter(|other| is_named_so(other));
        Self { file, wrapped: if is_whole(&file) { None } else { others.find(is_whole) } }
    }

    fn symbol(&self, name: &CStr) -> Option<usize> {
        self.file.lookup(name).or_else(|| self.wrapped?.lookup(name))
    }

    /// None unless the function is there and succeeds.
    pub fn call(&self, name: &CStr, leading: &[usize], trailing: &[usize]) -> Option<()> {
        let mut words = leading.iter().chain(trailing).copied();
        let arguments = [(); 6].map(|()| words.next().unwrap_or(0));
        // SAFETY: its callers pass what each function takes, all of it words.
        let status = unsafe { call_at(self.symbol(name)?, arguments) };
        (status == 0).then_some(())
    }

    /// Calls a getter that writes a number, a flag or a handle through its last argument.
    pub fn number(&self, getter: &CStr, leading: &[usize]) -> Option<usize> {
        let mut value = 0;
        self.call(getter, leading, &[place(&mut value)]).map(|()| value)
    }

    /// Calls a getter twice: for the size, and then for the bytes.
    pub fn bytes<'a>(
        &self,
        getter: &CStr,
        leading: &[usize],
        buffer: &'a mut Buffer,
    ) -> Option<&'a [u8]> {
        let mut size = 0;
        self.call(getter, leading, &[place(&mut size), 0])?;
        let room = buffer.reset(size)?;
        // Some getters leave the terminating NUL unwritten.
        room.last_mut().into_iter().for_each(|last| *last = 0);
        self.call(getter, leading, &[place(&mut size), place(room)]).map(|()| &*room)
    }

    pub fn major_version(&self) -> Option<usize> {
        let mut major = 0;
        let mut minor = 0_usize;
        // It returns nothing, so its "status" means nothing.
        let _ = self.call(c"amd_comgr_get_version", &[place(&mut major), place(&mut minor)], &[]);
        Some(major).filter(|major| *major != 0)
    }

    pub fn data_object(&self, set: usize, kind: usize, index: usize) -> Option<DataObject<'_>> {
        self.number(c"amd_comgr_action_data_get_data", &[set, kind, index])
            .map(|handle| DataObject { comgr: self, handle })
    }

    /// The name is followed by a zero, as in every [`Buffer`].
    pub fn new_data_object(
        &self,
        kind: usize,
        name: &[u8],
        bytes: &[u8],
    ) -> Option<DataObject<'_>> {
        let data_object =
            DataObject { comgr: self, handle: self.number(c"amd_comgr_create_data", &[kind])? };
        self.call(c"amd_comgr_set_data_name", &[data_object.handle, address(name)], &[])?;
        match bytes.len() {
            // comgr rejects both setting an empty buffer and getting unset bytes, so use an empty
            // file slice.
            0 => self.call(
                c"amd_comgr_set_data_from_file_slice",
                &[data_object.handle, usize::MAX, 0, 0],
                &[],
            ),
            length => {
                self.call(c"amd_comgr_set_data", &[data_object.handle, length, address(bytes)], &[])
            }
        }?;
        Some(data_object)
    }
}

pub struct DataObject<'a> {
    comgr: &'a Comgr,
    pub handle: usize,
}

impl DataObject<'_> {
    pub fn add_to(&self, set: usize) -> Option<()> {
        self.comgr.call(c"amd_comgr_data_set_add", &[set, self.handle], &[])
    }
}

impl Drop for DataObject<'_> {
    fn drop(&mut self) {
        self.comgr.call(c"amd_comgr_release_data", &[self.handle], &[]);
    }
}
