//! Runs an action, and lists the targets that comgr accepts.

use std::ffi::CStr;

use super::handles::{ActionInfo, DataSet};
use super::library::{Comgr, Status, check};
use crate::job::{Action, ActionKind, Language, Target};

impl Comgr {
    /// Every processor that this comgr supports, with each supported feature turned on.
    pub fn targets(&self) -> Result<Vec<Target>, Status> {
        let mut count = 0;
        // SAFETY: the pointer is to a live local.
        check(unsafe { self.functions.amd_comgr_get_isa_count(&mut count) })?;
        let info = ActionInfo::new(self)?;
        let mut targets = Vec::new();
        for index in 0..count {
            let mut name = std::ptr::null();
            // SAFETY: on success comgr has pointed `name` at a C string that it never frees.
            let name = unsafe {
                check(self.functions.amd_comgr_get_isa_name(index, &mut name))?;
                CStr::from_ptr(name)
            };
            let Ok(plain) = name.to_string_lossy().parse::<Target>() else { continue };
            let accepts = |target: Target| {
                info.set_isa_name(target.isa_name().as_bytes()).is_ok().then_some(true)
            };
            targets.push(Target {
                sramecc: accepts(Target { sramecc: Some(true), ..plain.clone() }),
                xnack: accepts(Target { xnack: Some(true), ..plain.clone() }),
                ..plain
            });
        }
        Ok(targets)
    }

    /// Makes comgr initialize LLVM. It does that in its first action, even one that it rejects.
    pub fn initialize(&self) {
        let action = Action::new(ActionKind::AddPrecompiledHeaders, &[]);
        let _ = DataSet::new(self)
            .and_then(|nothing| self.run(&action, None, &Target::fallback(), &nothing, false));
    }

    /// Calls `amd_comgr_do_action`, which may crash, hang or exit instead of returning.
    pub fn run(
        &self,
        action: &Action,
        language: Option<Language>,
        target: &Target,
        inputs: &DataSet,
        needs_libraries_on_disk: bool,
    ) -> Result<DataSet<'_>, Status> {
        let kind = self.numbering.action(action.kind).ok_or(Status::InvalidArgument)?;
        let info = ActionInfo::new(self)?;
        if let Some(name) = &action.isa_name {
            info.set_isa_name(name)?;
        } else if *target != Target::none() {
            info.set_isa_name(target.isa_name().as_bytes())?;
        }
        if let Some(dir) = &action.include_dir {
            info.set_include_dir(dir)?;
        }
        if action.links_device_libraries {
            info.link_device_libraries()?;
        }
        if needs_libraries_on_disk {
            info.avoid_vfs()?;
        }
        if !action.block_sizes.is_empty() {
            info.set_block_sizes(&action.block_sizes)?;
        }
        info.set_options(&[&action.recipe_options[..], &action.options].concat())?;
        if let Some(language) = language {
            info.set_language(language)?;
        }
        let outputs = DataSet::new(self)?;
        // SAFETY: the three handles are live, since their owners are.
        check(unsafe {
            self.functions.amd_comgr_do_action(kind, info.handle, inputs.handle, outputs.handle)
        })?;
        Ok(outputs)
    }
}
