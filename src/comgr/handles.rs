//! An owner for each of comgr's handles, which frees it when dropped.
//!
//! Every call here passes a handle that its owner keeps alive, and comgr copies what it is given.

use std::ffi::{CString, c_char};

use amd_comgr_sys as sys;

use super::library::{Comgr, Status, check};
use super::numbering::data_kind;
use crate::job::{DataKind, Language};
use crate::util::Text;

fn c_string(bytes: &[u8]) -> Result<CString, Status> {
    CString::new(bytes).map_err(|_| Status::InvalidArgument)
}

pub struct Data<'a> {
    comgr: &'a Comgr,
    handle: sys::amd_comgr_data_t,
}

impl Data<'_> {
    pub fn set_name(&self, name: &[u8]) -> Result<(), Status> {
        let name = c_string(name)?;
        // SAFETY: the handle is live and the name outlives the call.
        check(unsafe { self.comgr.functions.amd_comgr_set_data_name(self.handle, name.as_ptr()) })
    }

    pub fn name(&self) -> Result<Vec<u8>, Status> {
        let mut name = self.read(self.comgr.functions.amd_comgr_get_data_name)?;
        name.pop_if(|last| *last == 0);
        Ok(name)
    }

    pub fn bytes(&self) -> Result<Vec<u8>, Status> {
        self.read(self.comgr.functions.amd_comgr_get_data)
    }

    fn read(
        &self,
        getter: unsafe extern "C" fn(sys::amd_comgr_data_t, *mut usize, *mut c_char) -> u32,
    ) -> Result<Vec<u8>, Status> {
        let mut size = 0;
        // SAFETY: given no buffer, a getter only writes the size.
        check(unsafe { getter(self.handle, &mut size, std::ptr::null_mut()) })?;
        let mut bytes = vec![0_u8; size];
        // SAFETY: the buffer has the size that comgr asked for.
        check(unsafe { getter(self.handle, &mut size, bytes.as_mut_ptr().cast()) })?;
        Ok(bytes)
    }
}

impl Drop for Data<'_> {
    fn drop(&mut self) {
        // SAFETY: this gives up our reference; a set that holds the data has its own.
        unsafe { self.comgr.functions.amd_comgr_release_data(self.handle) };
    }
}

pub struct DataSet<'a> {
    comgr: &'a Comgr,
    pub(super) handle: sys::amd_comgr_data_set_t,
}

impl<'a> DataSet<'a> {
    pub fn new(comgr: &'a Comgr) -> Result<Self, Status> {
        let mut handle = sys::amd_comgr_data_set_t { handle: 0 };
        // SAFETY: the pointer is to a live local.
        check(unsafe { comgr.functions.amd_comgr_create_data_set(&mut handle) })?;
        Ok(Self { comgr, handle })
    }

    pub fn add(&self, kind: DataKind, name: &[u8], bytes: &[u8]) -> Result<(), Status> {
        let functions = &self.comgr.functions;
        let mut handle = sys::amd_comgr_data_t { handle: 0 };
        // SAFETY: the pointer is to a live local.
        check(unsafe { functions.amd_comgr_create_data(data_kind(kind), &mut handle) })?;
        let data = Data { comgr: self.comgr, handle };
        data.set_name(name)?;
        // comgr rejects an empty buffer, and new data is already empty.
        if !bytes.is_empty() {
            // SAFETY: the pointer and the length are those of one slice.
            check(unsafe {
                functions.amd_comgr_set_data(handle, bytes.len(), bytes.as_ptr().cast())
            })?;
        }
        // SAFETY: both handles are live.
        check(unsafe { functions.amd_comgr_data_set_add(self.handle, handle) })
    }

    pub fn all(&self, kind: DataKind) -> Result<Vec<Data<'a>>, Status> {
        let functions = &self.comgr.functions;
        let kind = data_kind(kind);
        let mut count = 0;
        // SAFETY: the handle is live and the pointer is to a live local.
        match check(unsafe { functions.amd_comgr_action_data_count(self.handle, kind, &mut count) })
        {
            // A comgr that predates this data kind has no data of it.
            Ok(()) | Err(Status::InvalidArgument) => {}
            Err(other) => return Err(other),
        }
        let nth = |index| {
            let mut handle = sys::amd_comgr_data_t { handle: 0 };
            // SAFETY: as above. comgr adds a reference, which `Data` releases.
            check(unsafe {
                functions.amd_comgr_action_data_get_data(self.handle, kind, index, &mut handle)
            })?;
            Ok(Data { comgr: self.comgr, handle })
        };
        (0..count).map(nth).collect()
    }
}

impl Drop for DataSet<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { self.comgr.functions.amd_comgr_destroy_data_set(self.handle) };
    }
}

pub(super) struct ActionInfo<'a> {
    comgr: &'a Comgr,
    pub(super) handle: sys::amd_comgr_action_info_t,
}

impl<'a> ActionInfo<'a> {
    pub fn new(comgr: &'a Comgr) -> Result<Self, Status> {
        let mut handle = sys::amd_comgr_action_info_t { handle: 0 };
        // SAFETY: the pointer is to a live local.
        check(unsafe { comgr.functions.amd_comgr_create_action_info(&mut handle) })?;
        Ok(Self { comgr, handle })
    }

    pub fn set_isa_name(&self, name: &[u8]) -> Result<(), Status> {
        let name = c_string(name)?;
        let set = self.comgr.functions.amd_comgr_action_info_set_isa_name;
        // SAFETY: the handle is live and the name outlives the call.
        check(unsafe { set(self.handle, name.as_ptr()) })
    }

    pub fn set_language(&self, language: Language) -> Result<(), Status> {
        let language = self.comgr.numbering.language(language).ok_or(Status::InvalidArgument)?;
        // SAFETY: the handle is live.
        check(unsafe {
            self.comgr.functions.amd_comgr_action_info_set_language(self.handle, language)
        })
    }

    pub fn set_include_dir(&self, dir: &Text) -> Result<(), Status> {
        let dir = c_string(dir)?;
        let set = self.comgr.set_working_directory.ok_or(Status::InvalidArgument)?;
        // SAFETY: the handle is live and the path outlives the call.
        check(unsafe { set(self.handle, dir.as_ptr()) })
    }

    pub fn link_device_libraries(&self) -> Result<(), Status> {
        let set = self.comgr.set_device_lib_linking.ok_or(Status::InvalidArgument)?;
        // SAFETY: the handle is live.
        check(unsafe { set(self.handle, true) })
    }

    /// A comgr without this setter has no virtual file system.
    pub fn avoid_vfs(&self) -> Result<(), Status> {
        // SAFETY: the handle is live.
        self.comgr.set_vfs.map_or(Ok(()), |set| check(unsafe { set(self.handle, false) }))
    }

    pub fn set_block_sizes(&self, sizes: &[usize]) -> Result<(), Status> {
        let set = self.comgr.set_block_sizes.ok_or(Status::InvalidArgument)?;
        // SAFETY: the handle is live, and the pointer and the length are those of one slice.
        check(unsafe { set(self.handle, sizes.as_ptr(), sizes.len()) })
    }

    pub fn set_options(&self, options: &[Text]) -> Result<(), Status> {
        let options =
            options.iter().map(|option| c_string(option)).collect::<Result<Vec<_>, _>>()?;
        let mut pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let set = self.comgr.functions.amd_comgr_action_info_set_option_list;
        // SAFETY: the pointers are to C strings that outlive the call.
        check(unsafe { set(self.handle, pointers.as_mut_ptr(), pointers.len()) })
    }
}

impl Drop for ActionInfo<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { self.comgr.functions.amd_comgr_destroy_action_info(self.handle) };
    }
}
