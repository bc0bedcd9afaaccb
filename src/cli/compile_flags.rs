//! The options that say how to compile a file, which `build`, `compare` and `minimize` share.

use std::ffi::OsString;
use std::path::PathBuf;

use super::failure::Failure;
use crate::build::{CommandLine, CountValues, Flags, Headers, Like, Settings, count_values};
use crate::engine::{CompileOptions, Engine};
use crate::job::{Product, Target};
use crate::toolchain::{Toolchain, gpus};
use crate::util::Text;

#[derive(Clone, clap::Args)]
pub struct CompileFlags {
    /// A target, such as gfx90a:xnack- [default: this machine's GPUs, else gfx90a]
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    arch: Vec<Target>,
    /// Which HIP headers to compile against
    #[arg(long, value_enum, default_value = "auto")]
    headers: Headers,
    /// Whose code to give
    #[arg(long, value_enum, default_value = "clang")]
    like: Like,
    /// A precompiled header, in place of the HIP or OpenCL headers
    #[arg(long, value_name = "FILE")]
    pch: Option<PathBuf>,
    /// Let the compiler read only the source's directory, the -I directories and the toolchain
    #[arg(long)]
    hermetic: bool,
    /// Passed to clang
    #[arg(last = true, value_name = "CLANG_OPTION")]
    clang_options: Vec<OsString>,
}

impl CompileFlags {
    pub fn named_targets(&self) -> &[Target] {
        &self.arch
    }

    pub fn clang_options(&self) -> Vec<String> {
        self.clang_options.iter().map(|word| word.to_string_lossy().into_owned()).collect()
    }

    pub fn with_clang_options(&self, words: Vec<String>) -> Self {
        Self { clang_options: words.into_iter().map(Into::into).collect(), ..self.clone() }
    }

    pub fn are_given(&self) -> bool {
        !self.arch.is_empty() || self.are_given_beside_targets()
    }

    pub fn are_given_beside_targets(&self) -> bool {
        self.headers != Headers::Auto
            || self.like != Like::Clang
            || self.pch.is_some()
            || self.hermetic
            || !self.clang_options.is_empty()
    }

    /// With these options before the user's own, and this target unless the user named one.
    pub fn with_defaults(&self, options: &[Text], target: Option<&Target>) -> Self {
        let options = options.iter().map(|option| option.as_path().into());
        let arch = if self.arch.is_empty() {
            target.into_iter().cloned().collect()
        } else {
            self.arch.clone()
        };
        Self {
            arch,
            clang_options: options.chain(self.clang_options.iter().cloned()).collect(),
            ..self.clone()
        }
    }

    /// For a command that has its file already.
    pub fn settings(
        &self,
        engine: &Engine,
        emit: Product,
        compile: CompileOptions,
    ) -> Result<Settings, Failure> {
        let ask = |words: &[Text]| Ok(count_values(engine, words)?);
        let (settings, inputs) = self.settings_in(current_dir()?, emit, compile, &ask)?;
        match inputs.first() {
            Some(input) => Err(Failure::usage(format!(
                "{input} is no option's value, and only one file is taken"
            ))),
            None => Ok(settings),
        }
    }

    /// Also returns the files that stood among the options.
    pub fn settings_in(
        &self,
        working_dir: PathBuf,
        emit: Product,
        compile: CompileOptions,
        ask: CountValues<Failure>,
    ) -> Result<(Settings, Vec<Text>), Failure> {
        let options: Vec<Text> = self.clang_options.iter().cloned().map(Text::from).collect();
        let line = CommandLine::split(&options, &working_dir, ask)?;
        let settings = Settings {
            flags: Flags::parse(&line, &working_dir)?,
            headers: self.headers,
            like: self.like,
            emit,
            precompiled_header: self.pch.clone(),
            working_dir,
            hermetic: self.hermetic,
            options: compile,
            ..Settings::default()
        };
        Ok((settings, line.inputs))
    }

    /// The targets, and notes about any that were chosen automatically.
    pub fn targets(
        &self,
        settings: &Settings,
        toolchain: &Toolchain,
    ) -> Result<(Vec<Target>, Vec<String>), Failure> {
        let named = [&self.arch[..], &settings.flags.targets].concat();
        if !named.is_empty() {
            named.iter().try_for_each(|target| toolchain.check(target))?;
            return Ok((without_repeats(&named).cloned().collect(), Vec::new()));
        }
        let (known, unknown): (Vec<_>, Vec<_>) =
            gpus::installed().into_iter().partition(|gpu| toolchain.check(gpu).is_ok());
        if known.is_empty() {
            unknown.iter().try_for_each(|gpu| toolchain.check(gpu))?;
            let target = Target::fallback();
            let note = format!("no AMD GPU found, so building for {target}; choose with --arch");
            return Ok((vec![target], vec![note]));
        }
        let skipped = unknown
            .iter()
            .map(|gpu| format!("skipping this machine's {gpu}, which this comgr does not know"));
        Ok((known, skipped.collect()))
    }
}

pub fn current_dir() -> Result<PathBuf, Failure> {
    std::env::current_dir()
        .map_err(|error| Failure::environment(format!("cannot use the current directory: {error}")))
}

pub fn without_repeats<T: Ord>(items: &[T]) -> impl Iterator<Item = &T> {
    let mut seen = std::collections::BTreeSet::new();
    items.iter().filter(move |item| seen.insert(*item))
}
