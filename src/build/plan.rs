//! Builds an engine request from a source and the user's settings.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::headers::HeaderSet;
use super::scan::SourceScan;
use super::source::{SourceKind, read_precompiled_header};
use super::{Defect, Error, Flags, Headers, Source, driver};
use crate::clang::options::Group;
use crate::deps::FileStat;
use crate::engine::{CompileOptions, Engine, Finished, Request};
use crate::job::{ActionKind, DataKind, Environment, Input, Job, Language, Product, Target};
use crate::recipe::miopen::{self, MiopenVersion};
use crate::recipe::{
    Pipeline, hip_defaults, keep_ir_functions, linking_actions, optimize_once, unit_id,
};
use crate::toolchain::{Hip, SystemHeaders, Toolchain, compiler_environment, path_variable};
use crate::util::{Contents, Digest, Text};

/// comgr appends a suffix to the file name, and the result must still be a legal name.
const MAX_NAME: usize = 200;
const FAST_CONTRACTION: [&[u8]; 4] =
    [b"-ffast-math", b"-funsafe-math-optimizations", b"-ffp-contract=fast", b"-Ofast"];

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Like {
    /// As clang and hipcc do
    Clang,
    /// As hiprtc and the OpenCL runtime do
    Runtime,
}

/// Where the flags come from.
#[derive(Clone, PartialEq)]
pub enum Origin {
    /// With what `-o` names.
    CommandLine(Option<Text>),
    /// An entry of a compilation database, which has its own compiler's defaults.
    Entry,
}

pub struct Settings {
    pub flags: Flags,
    pub headers: Headers,
    pub origin: Origin,
    pub like: Like,
    pub emit: Product,
    /// Whether sources stop at bitcode, for `Planner::link`.
    pub links: bool,
    pub precompiled_header: Option<PathBuf>,
    pub working_dir: PathBuf,
    pub hermetic: bool,
    pub options: CompileOptions,
}

#[derive(Clone)]
pub struct Planner<'a> {
    engine: &'a Engine,
    toolchain: &'a Toolchain,
    settings: &'a Settings,
    environment: Environment,
    /// Holds the precompiled header.
    contents: Contents,
    precompiled_header: Option<Input>,
    hip: Arc<OnceLock<Hip>>,
}

pub struct Plan {
    pub request: Request,
    /// Whether a file written for hipcc had to use the built-in header.
    pub lacks_system_headers: bool,
}

/// The pipeline and options for a source, before the user's options are added.
struct Recipe {
    pipeline: Pipeline,
    options: Vec<Text>,
    headers: HeaderSet,
    like: Like,
    lacks_system_headers: bool,
}

impl<'a> Planner<'a> {
    pub fn new(engine: &'a Engine, settings: &'a Settings) -> Result<Self, Error> {
        let toolchain = engine.toolchain();
        let mut contents = Contents::default();
        let precompiled_header = match &settings.precompiled_header {
            Some(path) => {
                let stat = FileStat::trusted(path);
                let bytes = read_precompiled_header(path)?;
                let content =
                    contents.add_hashed(engine.store().digest_of(&bytes, path, stat), bytes.into());
                Some(Input::named(
                    DataKind::PrecompiledHeader,
                    file_name(&path.clone().into()),
                    content,
                ))
            }
            None => None,
        };
        let environment = compiler_environment(toolchain);
        Ok(Self {
            engine,
            toolchain,
            settings,
            environment,
            contents,
            precompiled_header,
            hip: Arc::default(),
        })
    }

    /// Shares this one's headers, which are large. The settings must name the same precompiled one.
    pub fn with(&self, settings: &'a Settings) -> Self {
        Self { settings, ..self.clone() }
    }

    pub fn plan(&self, source: &Source, target: &Target) -> Result<Plan, Error> {
        let settings = self.settings;
        let mut contents = self.contents.clone();
        let content = contents.add(source.bytes.clone());
        let recipe = match source.kind {
            SourceKind::Hip => self.hip_recipe(source, content, target)?,
            SourceKind::OpenCl => self.opencl_recipe(source),
            // Unlike `#include`, the assembler's `.include` does not look beside its source.
            SourceKind::Assembly => {
                Recipe::plain(Pipeline::Assembly, vec!["-I".into(), source.dir().into()])
            }
            SourceKind::Ir => Recipe::plain(Pipeline::Ir, Vec::new()),
        };
        let rdc = Text::words(if settings.links && source.kind == SourceKind::Hip {
            "-fgpu-rdc"
        } else {
            ""
        });
        let with_own = |users: Vec<Text>| {
            let HeaderSet { options, last_options, .. } = &recipe.headers;
            [&defaults(target)[..], options, &recipe.options, &users, last_options, &rdc].concat()
        };

        let kind = if source.kind == SourceKind::Ir { DataKind::Bitcode } else { DataKind::Source };
        let mut inputs = vec![Input {
            kind,
            name: file_name(&source.path),
            content,
            path: Some(source.path.clone()),
        }];
        let builtin = self
            .hip
            .get()
            .and_then(|hip| hip.builtin.as_ref())
            .filter(|_| recipe.headers.has_builtin);
        inputs.extend(builtin.map(|header| self.engine.builtin_input(header, &mut contents)));
        for (name, text) in &recipe.headers.includes {
            inputs.push(Input::named(DataKind::Include, name.clone(), contents.add(text.clone())));
        }
        let has_front_end = recipe.pipeline.language().is_some();
        inputs.extend(self.precompiled_header.clone().filter(|_| has_front_end));
        let comgr = self.toolchain.compiler.comgr;
        let options = with_own(settings.flags.words());
        let mut whole = recipe.pipeline.job(comgr, target, &options, inputs, &self.environment);
        let for_back_end = with_own(self.checked_for_back_end(&whole)?);
        for (action, later) in
            whole.actions.iter_mut().zip(recipe.pipeline.actions(comgr, target, &for_back_end))
        {
            if !action.kind.runs_front_end() {
                *action = later;
            }
        }
        if source.kind == SourceKind::Ir {
            whole = keep_ir_functions(whole);
        }
        if self.precompiled_header.is_some() {
            whole.actions.retain(|action| action.kind != ActionKind::AddPrecompiledHeaders);
        }
        // As under clang, separately compiled code is optimized again when it is whole.
        if recipe.like == Like::Clang && !(settings.flags.has_rdc() || settings.links) {
            whole = optimize_once(whole, self.toolchain.compiler.clang);
        }
        self.engine.stub_opencl_header_if_needed(&mut whole, &mut contents)?;
        let (job, defect) = match settings.links {
            true => (to_be_linked(whole), Defect::NotLinkable),
            false => (whole.stopping_at(settings.emit), Defect::PastThatStage),
        };
        let request = Request {
            job: job.ok_or(Error::BadFile { path: source.path.clone(), defect })?,
            contents,
            working_dir: settings.working_dir.clone(),
            readable: settings.hermetic.then(|| self.readable(source, recipe.headers.dirs)),
            options: settings.options.clone(),
        };
        let request = request.with_pwd(path_variable("PWD").as_deref());
        Ok(Plan { request, lacks_system_headers: recipe.lacks_system_headers })
    }

    /// Refuses an option with which the compiler would not write what the job expects. Returns the
    /// user's options for a back end that runs by itself. Its driver is not HIP's, and would apply the
    /// host's options to the GPU.
    fn checked_for_back_end(&self, job: &Job) -> Result<Vec<Text>, Error> {
        let Settings { flags, working_dir, options, .. } = self.settings;
        if self.suit_every_stage() {
            return Ok(flags.words());
        }
        let groups = Vec::from_iter(flags.groups());
        let has_back_end = job.actions.iter().any(|it| it.kind == ActionKind::CodegenToRelocatable);
        let is_split_hip = job.language == Some(Language::Hip) && has_back_end;
        let request = Request::new(job.clone(), Contents::default(), working_dir, options);
        let verdict = driver::examine(self.engine, &request, &groups, is_split_hip)?;
        if let Some(at) = verdict.changes_product {
            let advice =
                "with it, clang writes something else or nothing; choose what to build with --emit";
            return Err(Error::BadOption { option: groups[at].text(), advice });
        }
        let kept = groups.iter().enumerate().filter(|(at, _)| !verdict.for_host.contains(at));
        let own_arch = format!("-Xarch_{}", job.target.processor);
        let for_gpu = |(_, group): (usize, &Group)| match group.0 {
            [prefix, option]
                if is_split_hip && (prefix == "-Xarch_device" || *prefix == *own_arch) =>
            {
                vec![option.clone()]
            }
            words => words.to_vec(),
        };
        Ok(kept.flat_map(for_gpu).collect())
    }

    fn suit_every_stage(&self) -> bool {
        self.settings.flags.groups().all(|it| it.suits_every_stage() || it.is_for_linker())
    }

    /// Joins what the jobs of `plan` wrote.
    pub fn link(&self, parts: &[&Finished], target: &Target) -> Result<Plan, Error> {
        let settings = self.settings;
        let mut contents = Contents::default();
        let mut inputs: Vec<Input> = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            let mut name = Text::concat(&[&file_name(&part.record.job.source_name()), b".bc"]);
            if inputs.iter().any(|input| input.name == name) {
                name = Text::concat(&[format!("{index}-").as_bytes(), &name]);
            }
            inputs.push(Input::named(
                DataKind::Bitcode,
                name,
                contents.add(part.result.clone().unwrap_or_default()),
            ));
        }
        // comgr does this by itself only when it writes an object.
        let internalize = if settings.emit == Product::Assembly {
            "-mllvm -amdgpu-internalize-symbols"
        } else {
            ""
        };
        let comgr = self.toolchain.compiler.comgr;
        let source = vec![Input::named(DataKind::Source, "", Digest::of(b""))];
        let as_hip = Pipeline::Hip.job(comgr, target, &[], source, &self.environment);
        let options =
            [defaults(target), Text::words(internalize), self.checked_for_back_end(&as_hip)?]
                .concat();
        let whole = Job {
            target: target.clone(),
            // It selects the device libraries.
            language: Some(Language::Hip),
            actions: linking_actions(comgr, target, &options),
            inputs,
            environment: self.environment.clone(),
        };
        let advice = "preprocessed sources cannot be linked";
        let job = whole
            .stopping_at(settings.emit)
            .ok_or(Error::BadOption { option: "--link".into(), advice })?;
        let request = Request::new(job, contents, &settings.working_dir, &settings.options);
        Ok(Plan { request, lacks_system_headers: false })
    }

    fn hip_recipe(
        &self,
        source: &Source,
        content: Digest,
        target: &Target,
    ) -> Result<Recipe, Error> {
        let Settings { flags, headers, like, working_dir, origin, .. } = self.settings;
        let is_separate = flags.has_rdc() || self.settings.links;
        // Only the front end tells the back end to fuse every multiply and add, so they must run as one.
        // An option that we do not know may need that too.
        let needs_one_action = (flags.has(|flag| FAST_CONTRACTION.contains(&flag))
            || !self.suit_every_stage())
            && !is_separate
            && self.settings.emit >= Product::Assembly;
        let pipeline = if *like == Like::Runtime || needs_one_action {
            Pipeline::Hiprtc
        } else {
            Pipeline::Hip
        };
        // Variants of one source must keep their static kernels and variables apart when they are linked.
        // As under clang, all of the command counts.
        let output = match origin {
            Origin::CommandLine(output) if !self.settings.links => output.as_ref(),
            _ => None,
        };
        let command = (content, Text::from(&**working_dir), &source.path, flags.words(), output);
        let unit = if is_separate { Digest::of_value(&command) } else { content };
        let options =
            if *origin == Origin::Entry { vec![unit_id(unit)] } else { hip_defaults(unit) };
        let mut recipe = Recipe { like: *like, ..Recipe::plain(pipeline, options) };
        let brings_its_own =
            self.precompiled_header.is_some() || flags.has(|flag| flag == b"-nogpuinc");
        if *headers == Headers::None || (*headers == Headers::Auto && brings_its_own) {
            return Ok(Recipe { headers: HeaderSet::none(), ..recipe });
        }

        let scan = SourceScan::of(source, flags, working_dir);
        let prefers_system = *headers == Headers::Auto
            && (*origin == Origin::Entry || (scan.is_hipcc_style() && !scan.is_miopen));
        let includes_runtime =
            *origin != Origin::Entry && !scan.system_headers.contains(&"hip/hip_runtime.h".into());
        if (prefers_system || *headers == Headers::System)
            && let Some(system) = SystemHeaders::beside(self.toolchain)
        {
            return Ok(Recipe { headers: HeaderSet::system(&system, includes_runtime), ..recipe });
        }
        let hip = self.hip.get_or_init(|| self.engine.hip());
        let builtin = hip.builtin.as_ref().filter(|_| *headers != Headers::System);
        let system = hip.system.as_ref().filter(|_| *headers != Headers::Builtin);
        match (builtin, system) {
            (_, Some(system)) if prefers_system || builtin.is_none() => {
                recipe.headers = HeaderSet::system(system, includes_runtime);
            }
            (Some(builtin), _) if builtin.text.is_empty() => {
                let remedy = format!(
                    "the one in {} is empty; install another build of HIP",
                    Text::from(&*builtin.library)
                );
                return Err(Error::NoHeaders {
                    path: source.path.clone(),
                    wanted: "HIP headers",
                    remedy,
                });
            }
            (Some(builtin), _) => {
                recipe.headers = HeaderSet::builtin(builtin, &scan);
                recipe.lacks_system_headers = prefers_system;
                if scan.is_miopen {
                    recipe.pipeline = Pipeline::Hiprtc;
                    // MIOpen's headers are all found by their bare names, in either kind of quotes.
                    recipe.options.extend(["-I".into(), source.dir().into()]);
                    recipe.headers.search_also(&scan.miopen_dirs);
                    recipe.options.extend(miopen::hip_options(
                        MiopenVersion::beside(builtin.version),
                        builtin.version,
                        target,
                    ));
                }
            }
            (None, _) => return Err(self.no_headers(source)),
        }
        Ok(recipe)
    }

    fn no_headers(&self, source: &Source) -> Error {
        let clang = self.toolchain.compiler.clang.major;
        let (wanted, remedy) = match self.settings.headers {
            Headers::System => {
                ("the system's HIP headers", format!("install those of HIP and of clang {clang}"))
            }
            _ => ("HIP headers", "install hiprtc (libhiprtc), or give -nogpuinc".into()),
        };
        Error::NoHeaders { path: source.path.clone(), wanted, remedy }
    }

    fn opencl_recipe(&self, source: &Source) -> Recipe {
        let flags = &self.settings.flags;
        let standard = flags
            .groups()
            .filter_map(|group| group.value_of("-cl-std=").or(group.value_of("-std=")));
        let is_version_1 = standard
            .last()
            .is_some_and(|standard| standard.to_ascii_lowercase().starts_with(b"cl1"));
        let scan = (self.settings.headers == Headers::Auto)
            .then(|| SourceScan::of(source, flags, &self.settings.working_dir));
        let SourceScan { is_miopen, miopen_dirs, .. } = scan.unwrap_or_default();
        let mut headers = HeaderSet::default();
        headers.search_also(&miopen_dirs);
        let language = if is_version_1 { Language::OpenCl12 } else { Language::OpenCl20 };
        let options = if is_miopen { miopen::opencl_options(language) } else { Vec::new() };
        let like = if is_miopen { Like::Runtime } else { self.settings.like };
        Recipe { like, headers, ..Recipe::plain(Pipeline::OpenCl(language), options) }
    }

    fn readable(&self, source: &Source, mut readable: Vec<Text>) -> Vec<Text> {
        let flags = &self.settings.flags;
        readable.push(source.dir().into());
        readable.extend(flags.search_dirs().chain(flags.forced_headers()));
        readable.extend(self.toolchain.dirs());
        readable
    }
}

impl Recipe {
    fn plain(pipeline: Pipeline, options: Vec<Text>) -> Self {
        Self {
            pipeline,
            options,
            headers: HeaderSet::default(),
            like: Like::Clang,
            lacks_system_headers: false,
        }
    }
}

/// Every stage gets all the options, and ignores those that do not apply.
fn defaults(target: &Target) -> Vec<Text> {
    let version = if target.generic_base().is_some() { "-mcode-object-version=6" } else { "" };
    Text::words(&format!("-Qunused-arguments -O3 {version}"))
}

/// Where the device libraries are linked whole, that must happen once, after the sources are joined.
fn to_be_linked(mut job: Job) -> Option<Job> {
    job.actions
        .retain(|it| ![ActionKind::AddDeviceLibraries, ActionKind::LinkBitcode].contains(&it.kind));
    job.stopping_at(Product::Bitcode)
}

fn file_name(path: &Text) -> Text {
    let name = path.as_path().file_name().unwrap_or_default().as_encoded_bytes();
    name[name.len().saturating_sub(MAX_NAME)..].into()
}
