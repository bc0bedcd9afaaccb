//! The program's own comgr, through which a call is read and its results are made.
//!
//! Every handle here is one that the program passed or that comgr has just made, and comgr checks
//! for null ones.

use core::ffi::CStr;

use crate::libc::{Buffer, Loaded};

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

pub struct Comgr(Loaded);

fn place<T>(value: &mut T) -> usize {
    core::ptr::from_mut(value).expose_provenance()
}

impl Comgr {
    pub fn holding(function: usize) -> Option<Self> {
        Loaded::at(function).map(Self)
    }

    /// None unless the function is there and succeeds.
    pub fn call(&self, name: &CStr, leading: &[usize], trailing: &[usize]) -> Option<()> {
        let mut words = leading.iter().chain(trailing).copied();
        let arguments = [(); 6].map(|()| words.next().unwrap_or(0));
        // SAFETY: its callers pass what each function takes, all of it words.
        let status = unsafe { call_at(self.0.symbol(name)?, arguments) };
        (status == 0).then_some(())
    }

    /// Calls a getter that writes a number, a flag or a handle through its last argument.
    pub fn number(&self, getter: &CStr, leading: &[usize]) -> Option<usize> {
        let mut value = 0;
        self.call(getter, leading, &[place(&mut value)]).map(|()| value)
    }

    /// Calls a getter twice: for the size, and then for the bytes.
    pub fn bytes(&self, getter: &CStr, leading: &[usize]) -> Option<Buffer> {
        let mut size = 0;
        self.call(getter, leading, &[place(&mut size), 0])?;
        let mut buffer = Buffer::new(size)?;
        self.call(getter, leading, &[place(&mut size), buffer.bytes().as_mut_ptr() as usize])
            .map(|()| buffer)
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
        name: &mut Buffer,
        bytes: &[u8],
    ) -> Option<DataObject<'_>> {
        let data_object =
            DataObject { comgr: self, handle: self.number(c"amd_comgr_create_data", &[kind])? };
        self.call(
            c"amd_comgr_set_data_name",
            &[data_object.handle, name.bytes().as_ptr() as usize],
            &[],
        )?;
        match bytes.len() {
            // comgr rejects both setting an empty buffer and getting unset bytes, so use an empty
            // file slice.
            0 => self.call(
                c"amd_comgr_set_data_from_file_slice",
                &[data_object.handle, usize::MAX, 0, 0],
                &[],
            ),
            length => self.call(
                c"amd_comgr_set_data",
                &[data_object.handle, length, bytes.as_ptr() as usize],
                &[],
            ),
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
