//! Builds the job that MIOpen would run for a kernel name and a solver's options.

use std::collections::BTreeSet;

use super::sources::KernelSource;
use super::{Error, Gpu, Key, Miopen};
use crate::engine::{CompileOptions, Engine, Port, Request};
use crate::job::{Environment, Product, Target};
use crate::recipe::miopen::{self, MiopenVersion};
use crate::recipe::{Pipeline, hip_defaults, hiprtc_options};
use crate::toolchain::{compiler_environment, library_hashes};
use crate::util::Text;

pub struct KernelPlanner<'a> {
    pub engine: &'a Engine,
    pub miopen: &'a Miopen,
    pub options: CompileOptions,
    environment: Environment,
    port: Port<'a>,
}

impl<'a> KernelPlanner<'a> {
    pub fn new(engine: &'a Engine, miopen: &'a Miopen, options: CompileOptions) -> Self {
        let environment = compiler_environment(engine.toolchain());
        Self { engine, miopen, options, environment, port: Port::to(engine) }
    }

    /// Whether the kernels' sources were written for another ROCm release than this comgr's.
    pub fn is_other_release(&self) -> bool {
        let mut captured = self.miopen.captures.iter().flat_map(|capture| capture.compilers());
        self.mismatch().is_some()
            || captured.any(|then| self.port.is_other_release(then, self.miopen.hip))
    }

    /// Returns a warning if MIOpen and the compiler are from different ROCm releases.
    pub fn mismatch(&self) -> Option<String> {
        let own = self.port.builtin().filter(|_| self.miopen.has_sources())?.version;
        let fits = match (self.miopen.hip, self.miopen.release()?) {
            (Some(hip), _) => hip.is_same_release(own),
            (None, release) if own.major == 6 => release == MiopenVersion::beside(own),
            (None, release) if own.major < 6 => release.0 < 3,
            (None, release) => release >= MiopenVersion::ROCM_7_0,
        };
        (!fits).then(|| {
            format!(
                "{} is of another ROCm release than this comgr, which came with HIP {}.{}; choose with --comgr",
                self.miopen, own.major, own.minor
            )
        })
    }

    /// Returns a warning if the recipe is used for a later MIOpen than it was compared with.
    pub fn unchecked_release(&self) -> Option<String> {
        (self.miopen.has_sources() && self.release() > MiopenVersion::LAST_CHECKED).then(|| {
            format!(
                "{} is newer than MIOpen {}, the last whose compile options were checked; `comgr-sandbox capture` \
                 records the real ones",
                self.miopen, MiopenVersion::LAST_CHECKED
            )
        })
    }

    pub fn release(&self) -> MiopenVersion {
        let beside = self.port.builtin().map(|builtin| MiopenVersion::beside(builtin.version));
        self.miopen.release().or(beside).unwrap_or(MiopenVersion::ROCM_7_0)
    }

    /// The calls that were captured for the key, or else our own recipe.
    pub fn request_for(&self, key: &Key, gpu: &Gpu) -> Result<Option<Request>, Error> {
        let KernelSource::Captured(capture) = self.miopen.source_of(key, gpu) else {
            return self.request(key.source_name(), &key.options(), &gpu.target);
        };
        let (mut job, mut contents) = capture.job(key, &self.port)?;
        self.engine.stub_opencl_header_if_needed(&mut job, &mut contents)?;
        Ok(Some(Request::new(job, contents, "/", &self.options)))
    }

    /// If a capture was made with another compiler: what differs, and whether that comgr had another path.
    pub fn other_compiler(&self) -> Option<(String, bool)> {
        let toolchain = self.engine.toolchain();
        let own = &toolchain.compiler;
        self.miopen.captures.iter().find_map(|capture| {
            let then = capture.compilers().find(|then| then.content != own.content)?;
            let path = &capture.path;
            let before = &capture.description.libraries;
            let is_elsewhere = then.library != own.library;
            let text = if (then.comgr, then.clang) != (own.comgr, own.clang) {
                format!(
                    "{path} was captured with comgr {} (clang {}, {}), and this is comgr {} (clang {}, {})",
                    then.comgr, then.clang, then.library, own.comgr, own.clang, own.library
                )
            } else if before.is_empty() {
                format!("{path} was captured with another build of {} or of a library that it loads", own.library)
            } else {
                let now = library_hashes(&toolchain.library_paths());
                let changed = before.keys().chain(now.keys()).filter(|it| before.get(*it) != now.get(*it));
                let names = Text::from(Vec::from_iter(BTreeSet::from_iter(changed.cloned())).join(", "));
                format!("{path} was captured with another build of {names} than the comgr in {} uses", own.library)
            };
            Some((text, is_elsewhere))
        })
    }

    /// None if this MIOpen has no source of that name.
    pub fn request(
        &self,
        name: &str,
        solvers: &[Text],
        target: &Target,
    ) -> Result<Option<Request>, Error> {
        let Some(kernel) = self.miopen.kernel(name) else { return Ok(None) };
        let compiler = &self.engine.toolchain().compiler;
        let mut inputs = kernel.inputs.clone();
        let mut contents = kernel.contents.clone();
        let mut target = target.clone();
        let optimize = Text::words("-O3");
        let (pipeline, options) = match name.rsplit_once('.').unwrap_or_default().1 {
            "cpp" => {
                let builtin = self.port.builtin().ok_or_else(|| {
                    Error::Missing("HIP kernels need hiprtc (libhiprtc), and none is installed with this comgr".into())
                })?;
                contents.extend(&builtin.contents);
                inputs.push(builtin.input.clone());
                // The solver's own `-std` comes later, and wins.
                let fixed = hip_defaults(inputs[0].content);
                let hip = self.miopen.hip.filter(|hip| hip.is_same_release(builtin.version));
                let mut miopens =
                    miopen::hip_options(self.release(), hip.unwrap_or(builtin.version), &target);
                if self.release() >= MiopenVersion::ROCM_7_0 {
                    // For rocRAND's headers.
                    let root = self.environment.get("ROCM_PATH").map(Text::as_path);
                    let include = root.unwrap_or("/opt/rocm".as_ref()).join("include");
                    miopens.extend(["-I".into(), include.into()]);
                }
                let hiprtcs = hiprtc_options(builtin.version);
                (Pipeline::Hiprtc, [&hiprtcs, &fixed, solvers, &miopens, &optimize].concat())
            }
            "s" => {
                let miopens =
                    miopen::assembly_options(self.release(), compiler.clang.major, &target);
                (Pipeline::Assembly, [solvers, &miopens].concat())
            }
            _ => {
                target.sramecc = None;
                let language = miopen::opencl_language(self.release());
                let miopens = miopen::opencl_options(language);
                (Pipeline::OpenCl(language), [solvers, &miopens, &optimize].concat())
            }
        };
        let mut job = pipeline.job(compiler.comgr, &target, &options, inputs, &self.environment);
        self.engine.stub_opencl_header_if_needed(&mut job, &mut contents)?;
        Ok(Some(Request::new(job, contents, "/", &self.options)))
    }

    /// For `build --miopen`. The name may end in `.o`, as in a key.
    pub fn named_request(
        &self,
        name: &str,
        options: &[Text],
        target: &Target,
        emit: Product,
    ) -> Result<Request, Error> {
        let refuse = |reason| Error::Usage(format!("{}: {reason}", Text::from(name)));
        let request = self.request(name.strip_suffix(".o").unwrap_or(name), options, target)?;
        let request =
            request.ok_or_else(|| refuse(format!("{} has no kernel of this name", self.miopen)))?;
        let job = request.job.stopping_at(emit);
        let job = job.ok_or_else(|| refuse("it is past the stage that --emit asks for".into()))?;
        Ok(Request { job, ..request })
    }
}
