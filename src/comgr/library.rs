//! The loaded library.

use std::ffi::c_char;
use std::path::Path;

use amd_comgr_sys::{self as sys, libloading};

use super::numbering::Numbering;
use crate::job::ComgrVersion;

pub struct Comgr {
    pub(super) functions: sys::Functions,
    pub(super) numbering: Numbering,
    version: ComgrVersion,
    pub(super) set_working_directory: Option<Setter<*const c_char>>,
    /// From comgr 2.9 on.
    pub(super) set_device_lib_linking: Option<Setter<bool>>,
    /// From comgr 3.1 on, and in some builds of 3.0.
    pub(super) set_vfs: Option<Setter<bool>>,
    /// From comgr 3.3 on.
    pub(super) set_block_sizes: Option<ListSetter<usize>>,
}

/// Few jobs use these setters, so they are optional.
type Setter<T> = unsafe extern "C" fn(sys::amd_comgr_action_info_t, T) -> sys::amd_comgr_status_t;
type ListSetter<T> =
    unsafe extern "C" fn(sys::amd_comgr_action_info_t, *const T, usize) -> sys::amd_comgr_status_t;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{0}")]
    Loader(#[from] libloading::Error),
    #[error("{}", .0.unknown())]
    UnknownMajor(ComgrVersion),
}

/// A status other than success.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Status {
    #[error("comgr reported an error")]
    Error,
    #[error("comgr does not accept this action, target or language")]
    InvalidArgument,
    #[error("comgr ran out of memory")]
    OutOfResources,
}

pub(super) fn check(status: sys::amd_comgr_status_t) -> Result<(), Status> {
    match status {
        sys::AMD_COMGR_STATUS_SUCCESS => Ok(()),
        sys::AMD_COMGR_STATUS_ERROR_INVALID_ARGUMENT => Err(Status::InvalidArgument),
        sys::AMD_COMGR_STATUS_ERROR_OUT_OF_RESOURCES => Err(Status::OutOfResources),
        _ => Err(Status::Error),
    }
}

impl Comgr {
    pub fn load(path: &Path) -> Result<Self, LoadError> {
        use libloading::os::unix::{Library, RTLD_NOW};
        // SAFETY: loading runs the library's initialisers. This process exists to run its code,
        // and nothing else is lost if that goes wrong. Binding now spares each worker the work.
        let library = unsafe { Library::open(Some(path), RTLD_NOW) }?;
        let mut version = ComgrVersion { major: 0, minor: 0 };
        // SAFETY: this is the function's type in every version, and it only writes two numbers.
        unsafe {
            type GetVersion = unsafe extern "C" fn(*mut usize, *mut usize);
            library.get::<GetVersion>(b"amd_comgr_get_version")?(
                &mut version.major,
                &mut version.minor,
            );
        }
        let numbering = Numbering::of_major(version.major);
        // SAFETY: these are their types, and the table below keeps the library loaded.
        let (set_working_directory, set_device_lib_linking, set_vfs, set_block_sizes) = unsafe {
            (
                library.get(b"amd_comgr_action_info_set_working_directory_path").ok().map(|it| *it),
                library.get(b"amd_comgr_action_info_set_device_lib_linking").ok().map(|it| *it),
                library.get(b"amd_comgr_action_info_set_vfs").ok().map(|it| *it),
                library.get(b"amd_comgr_action_info_set_block_sizes").ok().map(|it| *it),
            )
        };
        // SAFETY: the bindings describe both known major versions. A later one is taken to have
        // kept the types of the functions that it still has; if not, only a worker is lost.
        let functions = unsafe { sys::Functions::from_library(library) }.map_err(|error| {
            if numbering == Numbering::Unknown {
                LoadError::UnknownMajor(version)
            } else {
                error.into()
            }
        })?;
        Ok(Self {
            functions,
            numbering,
            version,
            set_working_directory,
            set_device_lib_linking,
            set_vfs,
            set_block_sizes,
        })
    }

    pub fn version(&self) -> ComgrVersion {
        self.version
    }
}
