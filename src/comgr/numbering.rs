//! Maps our enums to comgr's numbers, some of which changed in 3.0.

use amd_comgr_sys::{self as sys, v2, v3};

use crate::job::ActionKind::{self, *};
use crate::job::{DataKind, Language};

pub const SUCCESS: u32 = sys::AMD_COMGR_STATUS_SUCCESS;
pub const ERROR: u32 = sys::AMD_COMGR_STATUS_ERROR;
pub const LOG: u32 = sys::AMD_COMGR_DATA_KIND_LOG;
/// Newer than the header that the bindings are made from.
const COMPILE_SOURCE_TO_SPIRV: sys::amd_comgr_action_kind_t = 0x14;

/// Greater than every data kind.
const DATA_KINDS: u32 = 64;

/// A number in comgr 2 and in comgr 3.
type Numbers = [Option<u32>; 2];

macro_rules! in_both {
    ($name:ident) => {
        [Some(v2::$name), Some(v3::$name)]
    };
}

const ACTIONS: [(ActionKind, Numbers); 16] = [
    (Preprocess, in_both!(AMD_COMGR_ACTION_SOURCE_TO_PREPROCESSOR)),
    (AddPrecompiledHeaders, in_both!(AMD_COMGR_ACTION_ADD_PRECOMPILED_HEADERS)),
    (CompileToBitcode, in_both!(AMD_COMGR_ACTION_COMPILE_SOURCE_TO_BC)),
    (CompileWithDeviceLibs, in_both!(AMD_COMGR_ACTION_COMPILE_SOURCE_WITH_DEVICE_LIBS_TO_BC)),
    (CompileToRelocatable, in_both!(AMD_COMGR_ACTION_COMPILE_SOURCE_TO_RELOCATABLE)),
    (CompileToExecutable, in_both!(AMD_COMGR_ACTION_COMPILE_SOURCE_TO_EXECUTABLE)),
    (AddDeviceLibraries, [Some(v2::AMD_COMGR_ACTION_ADD_DEVICE_LIBRARIES), None]),
    (LinkBitcode, in_both!(AMD_COMGR_ACTION_LINK_BC_TO_BC)),
    (CodegenToRelocatable, in_both!(AMD_COMGR_ACTION_CODEGEN_BC_TO_RELOCATABLE)),
    (CodegenToAssembly, in_both!(AMD_COMGR_ACTION_CODEGEN_BC_TO_ASSEMBLY)),
    (Assemble, in_both!(AMD_COMGR_ACTION_ASSEMBLE_SOURCE_TO_RELOCATABLE)),
    (LinkToRelocatable, in_both!(AMD_COMGR_ACTION_LINK_RELOCATABLE_TO_RELOCATABLE)),
    (LinkToExecutable, in_both!(AMD_COMGR_ACTION_LINK_RELOCATABLE_TO_EXECUTABLE)),
    (CompileToSpirv, [None, Some(COMPILE_SOURCE_TO_SPIRV)]),
    (TranslateSpirvToBitcode, [None, Some(v3::AMD_COMGR_ACTION_TRANSLATE_SPIRV_TO_BC)]),
    (CompileSpirvToRelocatable, [None, Some(v3::AMD_COMGR_ACTION_COMPILE_SPIRV_TO_RELOCATABLE)]),
];

const LANGUAGES: [(Language, Numbers); 4] = [
    (Language::Hip, in_both!(AMD_COMGR_LANGUAGE_HIP)),
    (Language::OpenCl12, in_both!(AMD_COMGR_LANGUAGE_OPENCL_1_2)),
    (Language::OpenCl20, in_both!(AMD_COMGR_LANGUAGE_OPENCL_2_0)),
    (Language::LlvmIr, in_both!(AMD_COMGR_LANGUAGE_LLVM_IR)),
];

const DATA: [(DataKind, u32); 11] = [
    (DataKind::Source, sys::AMD_COMGR_DATA_KIND_SOURCE),
    (DataKind::Include, sys::AMD_COMGR_DATA_KIND_INCLUDE),
    (DataKind::PrecompiledHeader, sys::AMD_COMGR_DATA_KIND_PRECOMPILED_HEADER),
    (DataKind::Bitcode, sys::AMD_COMGR_DATA_KIND_BC),
    (DataKind::Relocatable, sys::AMD_COMGR_DATA_KIND_RELOCATABLE),
    (DataKind::Executable, sys::AMD_COMGR_DATA_KIND_EXECUTABLE),
    (DataKind::Archive, sys::AMD_COMGR_DATA_KIND_AR),
    (DataKind::BitcodeBundle, sys::AMD_COMGR_DATA_KIND_BC_BUNDLE),
    (DataKind::ArchiveBundle, sys::AMD_COMGR_DATA_KIND_AR_BUNDLE),
    (DataKind::ObjectBundle, sys::AMD_COMGR_DATA_KIND_OBJ_BUNDLE),
    (DataKind::Spirv, sys::AMD_COMGR_DATA_KIND_SPIRV),
];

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
        if let Other(number) = kind { Some(number) } else { self.number(&ACTIONS, kind) }
    }

    pub fn language(self, kind: Language) -> Option<sys::amd_comgr_language_t> {
        if let Language::Other(number) = kind {
            Some(number)
        } else {
            self.number(&LANGUAGES, kind)
        }
    }

    pub fn action_named(self, number: u32) -> ActionKind {
        self.named(&ACTIONS, number).unwrap_or(Other(number))
    }

    pub fn language_named(self, number: u32) -> Language {
        self.named(&LANGUAGES, number).unwrap_or(Language::Other(number))
    }

    fn number<T: PartialEq>(self, table: &[(T, Numbers)], kind: T) -> Option<u32> {
        *table.iter().find(|row| row.0 == kind)?.1.get(self as usize)?
    }

    fn named<T: Copy>(self, table: &[(T, Numbers)], number: u32) -> Option<T> {
        table.iter().find(|row| row.1.get(self as usize) == Some(&Some(number))).map(|row| row.0)
    }
}

pub fn data_kind(kind: DataKind) -> sys::amd_comgr_data_kind_t {
    let listed = || DATA.iter().find(|row| row.0 == kind).expect("every kind is listed").1;
    if let DataKind::Other(number) = kind { number } else { listed() }
}

pub fn data_kind_named(number: u32) -> DataKind {
    DATA.iter().find(|row| row.1 == number).map_or(DataKind::Other(number), |row| row.0)
}

/// Every kind that an action may write, known or not, but for the reports.
pub fn all_data_kinds() -> impl Iterator<Item = DataKind> {
    (1..DATA_KINDS).filter(|number| !is_report(*number)).map(data_kind_named)
}

/// Whether this data kind is a log or a diagnostic, which no action reads.
pub fn is_report(number: u32) -> bool {
    [LOG, sys::AMD_COMGR_DATA_KIND_DIAGNOSTIC].contains(&number)
}
