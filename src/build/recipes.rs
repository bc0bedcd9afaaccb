//! Chooses the pipeline, the headers and the default options for a source.

use std::sync::OnceLock;

use super::headers::HeaderSet;
use super::scan::SourceScan;
use super::{Error, Headers, Like, Origin, Settings, Source, SourceKind};
use crate::engine::Engine;
use crate::job::{Language, Product, Target};
use crate::recipe::miopen::{self, MiopenVersion};
use crate::recipe::{Pipeline, hip_defaults, unit_id};
use crate::toolchain::{Hip, SystemHeaders};
use crate::util::{Digest, Text};

const FAST_CONTRACTION: [&[u8]; 6] = [
    b"-cl-fast-relaxed-math",
    b"-cl-unsafe-math-optimizations",
    b"-ffast-math",
    b"-ffp-contract=fast",
    b"-funsafe-math-optimizations",
    b"-Ofast",
];

/// The pipeline and options for a source, before the user's options are added.
pub struct Recipe {
    pub pipeline: Pipeline,
    pub options: Vec<Text>,
    pub headers: HeaderSet,
    pub like: Like,
    pub lacks_system_headers: bool,
}

pub struct Recipes<'a> {
    pub engine: &'a Engine,
    pub settings: &'a Settings,
    /// Filled in by the first source that needs it.
    pub hip: &'a OnceLock<Hip>,
}

impl Recipes<'_> {
    pub fn choose(
        &self,
        source: &Source,
        content: Digest,
        target: &Target,
    ) -> Result<Recipe, Error> {
        Ok(match source.kind {
            SourceKind::Hip => self.hip_recipe(source, content, target)?,
            SourceKind::OpenCl => self.opencl_recipe(source),
            // Unlike `#include`, the assembler's `.include` does not look beside its source.
            SourceKind::Assembly => {
                Recipe::plain(Pipeline::Assembly, vec!["-I".into(), source.dir().into()])
            }
            SourceKind::Ir => Recipe::plain(Pipeline::Ir, Vec::new()),
        })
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
            || !flags.suit_every_stage())
            && !is_separate
            && self.settings.emit >= Product::Assembly;
        let pipeline = if *like == Like::Runtime || needs_one_action {
            Pipeline::Hiprtc
        } else {
            Pipeline::Hip
        };
        // Variants of one source must keep their static kernels and variables apart when they are linked.
        // As under clang, all of the command counts.
        let output = self.settings.output.as_ref().filter(|_| !self.settings.links);
        let command = (content, Text::from(&**working_dir), &source.path, flags.words(), output);
        let unit = if is_separate { Digest::of_value(&command) } else { content };
        let options =
            if *origin == Origin::Entry { vec![unit_id(unit)] } else { hip_defaults(unit) };
        let mut recipe = Recipe { like: *like, ..Recipe::plain(pipeline, options) };
        let brings_its_own =
            self.settings.precompiled_header.is_some() || flags.has(|flag| flag == b"-nogpuinc");
        if *headers == Headers::None || (*headers == Headers::Auto && brings_its_own) {
            return Ok(Recipe { headers: HeaderSet::none(), ..recipe });
        }

        let scan = SourceScan::of(source, flags, working_dir);
        let prefers_system = *headers == Headers::Auto
            && (*origin == Origin::Entry || (scan.is_hipcc_style() && !scan.is_miopen));
        let includes_runtime =
            *origin != Origin::Entry && !scan.system_headers.contains(&"hip/hip_runtime.h".into());
        if (prefers_system || *headers == Headers::System)
            && let Some(system) = SystemHeaders::beside(self.engine.toolchain())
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
                    Text::from(&builtin.library)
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
        let clang = self.engine.toolchain().compiler.clang.major;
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
