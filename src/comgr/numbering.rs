//! Maps our enums to comgr's numbers, some of which changed in 3.0.

use amd_comgr_sys::{self as sys, v2, v3};

use crate::job::{ActionKind, DataKind, Language};

pub const SUCCESS: u32 = sys::AMD_COMGR_STATUS_SUCCESS;
pub const ERROR: u32 = sys::AMD_COMGR_STATUS_ERROR;
pub const LOG: u32 = sys::AMD_COMGR_DATA_KIND_LOG;
/// Newer than the header that the bindings are made from.
const COMPILE_SOURCE_TO_SPIRV: sys::amd_comgr_action_kind_t = 0x14;

/// Greater than every data kind.
const DATA_KINDS: u32 = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Numbering {
    V2,
    V3,
    /// Each major version may renumber. A program's own numbers can still be passed on.
    Unknown,
}

impl Numbering {
    pub fn of_major(major: usize) -> Self {
        match major {
            2 => Self::V2,
            3 => Self::V3,
            _ => Self::Unknown,
        }
    }

    pub fn action(self, kind: ActionKind) -> Option<sys::amd_comgr_action_kind_t> {
        macro_rules! number {
            ($name:ident) => {
                self.pick(v2::$name, v3::$name)
            };
        }
        use ActionKind::*;
        match kind {
            Preprocess => number!(AMD_COMGR_ACTION_SOURCE_TO_PREPROCESSOR),
            CompileToExecutable => number!(AMD_COMGR_ACTION_COMPILE_SOURCE_TO_EXECUTABLE),
            LinkToRelocatable => number!(AMD_COMGR_ACTION_LINK_RELOCATABLE_TO_RELOCATABLE),
            AddPrecompiledHeaders => number!(AMD_COMGR_ACTION_ADD_PRECOMPILED_HEADERS),
            CompileToBitcode => number!(AMD_COMGR_ACTION_COMPILE_SOURCE_TO_BC),
            CompileWithDeviceLibs => {
                number!(AMD_COMGR_ACTION_COMPILE_SOURCE_WITH_DEVICE_LIBS_TO_BC)
            }
            CompileToRelocatable => number!(AMD_COMGR_ACTION_COMPILE_SOURCE_TO_RELOCATABLE),
            AddDeviceLibraries => {
                self.pick(Some(v2::AMD_COMGR_ACTION_ADD_DEVICE_LIBRARIES), None)?
            }
            LinkBitcode => number!(AMD_COMGR_ACTION_LINK_BC_TO_BC),
            CodegenToRelocatable => number!(AMD_COMGR_ACTION_CODEGEN_BC_TO_RELOCATABLE),
            CodegenToAssembly => number!(AMD_COMGR_ACTION_CODEGEN_BC_TO_ASSEMBLY),
            Assemble => number!(AMD_COMGR_ACTION_ASSEMBLE_SOURCE_TO_RELOCATABLE),
            LinkToExecutable => number!(AMD_COMGR_ACTION_LINK_RELOCATABLE_TO_EXECUTABLE),
            CompileToSpirv => self.pick(None, Some(COMPILE_SOURCE_TO_SPIRV))?,
            TranslateSpirvToBitcode => {
                self.pick(None, Some(v3::AMD_COMGR_ACTION_TRANSLATE_SPIRV_TO_BC))?
            }
            CompileSpirvToRelocatable => {
                self.pick(None, Some(v3::AMD_COMGR_ACTION_COMPILE_SPIRV_TO_RELOCATABLE))?
            }
            Other(number) => Some(number),
        }
    }

    pub fn language(self, language: Language) -> Option<sys::amd_comgr_language_t> {
        match language {
            Language::Hip => self.pick(v2::AMD_COMGR_LANGUAGE_HIP, v3::AMD_COMGR_LANGUAGE_HIP),
            Language::LlvmIr => {
                self.pick(v2::AMD_COMGR_LANGUAGE_LLVM_IR, v3::AMD_COMGR_LANGUAGE_LLVM_IR)
            }
            Language::OpenCl12 => {
                self.pick(v2::AMD_COMGR_LANGUAGE_OPENCL_1_2, v3::AMD_COMGR_LANGUAGE_OPENCL_1_2)
            }
            Language::OpenCl20 => {
                self.pick(v2::AMD_COMGR_LANGUAGE_OPENCL_2_0, v3::AMD_COMGR_LANGUAGE_OPENCL_2_0)
            }
            Language::Other(number) => Some(number),
        }
    }

    pub fn action_named(self, number: u32) -> ActionKind {
        let known = ActionKind::ALL.into_iter().find(|kind| self.action(*kind) == Some(number));
        known.unwrap_or(ActionKind::Other(number))
    }

    pub fn language_named(self, number: u32) -> Language {
        let all = [Language::Hip, Language::OpenCl12, Language::OpenCl20, Language::LlvmIr];
        let known = all.into_iter().find(|language| self.language(*language) == Some(number));
        known.unwrap_or(Language::Other(number))
    }

    fn pick<T>(self, in_v2: T, in_v3: T) -> Option<T> {
        match self {
            Self::V2 => Some(in_v2),
            Self::V3 => Some(in_v3),
            Self::Unknown => None,
        }
    }
}

pub fn data_kind(kind: DataKind) -> sys::amd_comgr_data_kind_t {
    match kind {
        DataKind::Source => sys::AMD_COMGR_DATA_KIND_SOURCE,
        DataKind::Include => sys::AMD_COMGR_DATA_KIND_INCLUDE,
        DataKind::PrecompiledHeader => sys::AMD_COMGR_DATA_KIND_PRECOMPILED_HEADER,
        DataKind::Bitcode => sys::AMD_COMGR_DATA_KIND_BC,
        DataKind::Relocatable => sys::AMD_COMGR_DATA_KIND_RELOCATABLE,
        DataKind::Executable => sys::AMD_COMGR_DATA_KIND_EXECUTABLE,
        DataKind::Archive => sys::AMD_COMGR_DATA_KIND_AR,
        DataKind::BitcodeBundle => sys::AMD_COMGR_DATA_KIND_BC_BUNDLE,
        DataKind::ArchiveBundle => sys::AMD_COMGR_DATA_KIND_AR_BUNDLE,
        DataKind::ObjectBundle => sys::AMD_COMGR_DATA_KIND_OBJ_BUNDLE,
        DataKind::Spirv => sys::AMD_COMGR_DATA_KIND_SPIRV,
        DataKind::Other(number) => number,
    }
}

pub fn data_kind_named(number: u32) -> DataKind {
    let known = DataKind::ALL.into_iter().find(|kind| data_kind(*kind) == number);
    known.unwrap_or(DataKind::Other(number))
}

/// Every kind that an action may write, known or not, but for the reports.
pub fn all_data_kinds() -> impl Iterator<Item = DataKind> {
    (1..DATA_KINDS).filter(|number| !is_report(*number)).map(data_kind_named)
}

/// Whether this data kind is a log or a diagnostic, which no action reads.
pub fn is_report(number: u32) -> bool {
    [LOG, sys::AMD_COMGR_DATA_KIND_DIAGNOSTIC].contains(&number)
}
