//! Takes a job that a program gave to another comgr to this one, as this release would have made it.

use std::sync::OnceLock;

use super::{Engine, Error};
use crate::job::{ActionKind, ComgrVersion, Compiler, HipVersion, Input, Job};
use crate::recipe::{BUILTIN_HEADER, Pipeline, hip_version};
use crate::util::Contents;

pub struct Port<'a> {
    pub engine: &'a Engine,
    builtin: OnceLock<Option<Builtin>>,
}

/// hiprtc's header, ready to be a job's input.
pub struct Builtin {
    pub input: Input,
    pub contents: Contents,
    pub version: HipVersion,
    /// If not, it may be of any release.
    pub is_beside_comgr: bool,
}

impl<'a> Port<'a> {
    pub fn to(engine: &'a Engine) -> Self {
        Self { engine, builtin: OnceLock::new() }
    }

    pub fn builtin(&self) -> Option<&Builtin> {
        let find = || {
            let (hip, mut contents) = (self.engine.hip(), Contents::default());
            let header = hip.builtin?;
            let input = self.engine.builtin_input(&header, &mut contents);
            Some(Builtin {
                input,
                contents,
                version: header.version,
                is_beside_comgr: hip.is_beside,
            })
        };
        self.builtin.get_or_init(find).as_ref()
    }

    pub fn own_builtin(&self) -> Option<&Builtin> {
        self.builtin().filter(|it| it.is_beside_comgr)
    }

    /// Whether that compiler, which came with that HIP, is of another ROCm release than this one.
    pub fn is_other_release(&self, then: &Compiler, hip: Option<HipVersion>) -> bool {
        let own = &self.engine.toolchain().compiler;
        let is_other_hip = || {
            hip.zip(self.own_builtin()).is_some_and(|(hip, it)| !hip.is_same_release(it.version))
        };
        then.content != own.content && (then.clang.major != own.clang.major || is_other_hip())
    }

    /// Gives the job this release's header, version macros and actions, unless it was made for this
    /// very compiler.
    pub fn job(
        &self,
        mut job: Job,
        then: Option<&Compiler>,
        contents: &mut Contents,
    ) -> Result<Job, Error> {
        let own = &self.engine.toolchain().compiler;
        if then.is_some_and(|then| then.content == own.content) {
            return Ok(job);
        }
        let header = job.inputs.iter().position(|input| input.name == *BUILTIN_HEADER);
        if let Some(at) = header
            && let Some(builtin) = self.own_builtin()
        {
            contents.extend(&builtin.contents);
            job.inputs[at] = builtin.input.clone();
            for action in &mut job.actions {
                action.options = hip_version::for_release(&action.options, builtin.version);
            }
        }
        let has_one_action = header.is_some() && own.comgr >= ComgrVersion::LINKS_HIP_LIBRARIES;
        let is_foreign = |kind| {
            !own.comgr.has(kind) || (has_one_action && kind == ActionKind::AddDeviceLibraries)
        };
        if job.actions.iter().any(|action| is_foreign(action.kind)) {
            let pipeline = if header.is_some() { Pipeline::Hiprtc } else { Pipeline::of(&job) };
            let options = job.first_reader().map(|first| &job.actions[first].options[..]);
            let actions = pipeline.actions(own.comgr, &job.target, options.unwrap_or_default());
            let whole = Job { actions, ..job.clone() };
            job = job.product().and_then(|product| whole.stopping_at(product)).unwrap_or(whole);
        }
        self.engine.stub_opencl_header_if_needed(&mut job, contents)?;
        Ok(job)
    }
}
