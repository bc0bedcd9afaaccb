//! Builds an engine request from a source and the user's settings.

use std::sync::{Arc, OnceLock};

use super::driver::{Checked, check_options};
use super::headers::HeaderSet;
use super::recipes::Recipes;
use super::source::{SourceKind, read_precompiled_header};
use super::{Defect, Error, Like, Settings, Source};
use crate::deps::FileStat;
use crate::engine::{Engine, Finished, Request, digest_of};
use crate::job::{ActionKind, DataKind, Environment, Input, Job, Language, Product, Target};
use crate::recipe::{
    Pipeline, keep_ir_functions, linking_actions, optimize_once, refuse_undefined_symbols,
};
use crate::toolchain::{Hip, Toolchain, compiler_environment, path_variable};
use crate::util::{Contents, Digest, Text};

/// comgr appends a suffix to the file name, and the result must still be a legal name.
const MAX_NAME: usize = 200;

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
    /// An option with which even an empty source fails.
    pub failing_option: Option<Text>,
}

impl From<Request> for Plan {
    fn from(request: Request) -> Self {
        Self { request, lacks_system_headers: false, failing_option: None }
    }
}

impl<'a> Planner<'a> {
    pub fn new(engine: &'a Engine, settings: &'a Settings) -> Result<Self, Error> {
        let toolchain = engine.toolchain();
        let mut contents = Contents::default();
        let mut precompiled_header = None;
        if let Some(path) = &settings.precompiled_header {
            let stat = FileStat::trusted(path);
            let bytes = read_precompiled_header(path)?;
            let digest = digest_of(engine.store(), &bytes, path, stat);
            let (name, content) =
                (file_name(&path.into()), contents.add_hashed(digest, bytes.into()));
            precompiled_header = Some(Input::named(DataKind::PrecompiledHeader, name, content));
        }
        let (environment, hip) = (compiler_environment(toolchain), Arc::default());
        Ok(Self { engine, toolchain, settings, environment, contents, precompiled_header, hip })
    }

    /// Shares this one's headers, which are large. The settings must name the same precompiled one.
    pub fn with(&self, settings: &'a Settings) -> Self {
        Self { settings, ..self.clone() }
    }

    pub fn plan(&self, source: &Source, target: &Target) -> Result<Plan, Error> {
        let settings = self.settings;
        let mut contents = self.contents.clone();
        let content = contents.add(source.bytes.clone());
        let recipes = Recipes { engine: self.engine, settings, hip: &self.hip };
        let recipe = recipes.choose(source, content, target)?;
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
        let Checked { for_back_end, failing_option } =
            check_options(self.engine, settings, &whole)?;
        let for_back_end = with_own(for_back_end);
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
        if recipe.like == Like::Clang {
            whole = refuse_undefined_symbols(whole, comgr);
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
        Ok(Plan { request, lacks_system_headers: recipe.lacks_system_headers, failing_option })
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
        let options = [
            defaults(target),
            Text::words(internalize),
            check_options(self.engine, settings, &as_hip)?.for_back_end,
        ]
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
        let job = refuse_undefined_symbols(whole, comgr)
            .stopping_at(settings.emit)
            .ok_or(Error::BadOption { option: "--link".into(), advice })?;
        Ok(Request::new(job, contents, &settings.working_dir, &settings.options).into())
    }

    fn readable(&self, source: &Source, mut readable: Vec<Text>) -> Vec<Text> {
        let flags = &self.settings.flags;
        readable.push(source.dir().into());
        readable.extend(flags.search_dirs().chain(flags.forced_headers()));
        readable.extend(self.toolchain.dirs());
        readable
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
