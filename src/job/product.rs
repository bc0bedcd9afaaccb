//! The intermediate products of a compile, and jobs that stop at each.

use super::{Action, ActionKind, DataKind, Job};
use crate::util::Text;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Product {
    Preprocessed,
    Bitcode,
    Ir,
    Assembly,
    Object,
    #[default]
    CodeObject,
}

/// comgr has no action for some products, and its preprocessing action cannot do HIP in 2.8. These
/// options replace what an action's `clang -cc1` does.
const AS_PREPROCESSED: &str = "-Xclang -E";
const AS_ASSEMBLY: &str = "-Xclang -S";
const AS_IR: &str = "-Xclang -disable-llvm-passes -Xclang -emit-llvm";
const AS_BITCODE: &str = "-Xclang -disable-llvm-passes -Xclang -emit-llvm-bc";
const AS_HEADER: &str =
    "-Xclang -emit-pch -Xclang -fmodules-embed-all-files -Xclang -fno-pch-timestamp";
/// The drivers of clang 21 and 22 ignore `-M` for HIP's device side.
const PRINT_RULE: &str = "-Xclang -dependency-file -Xclang - -Xclang -MT -Xclang target";
const OVERRIDES: [(&str, Product); 4] = [
    (AS_PREPROCESSED, Product::Preprocessed),
    (AS_ASSEMBLY, Product::Assembly),
    (AS_IR, Product::Ir),
    (AS_BITCODE, Product::Bitcode),
];

impl Product {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Preprocessed => "i",
            Self::Bitcode => "bc",
            Self::Ir => "ll",
            Self::Assembly => "s",
            Self::Object => "o",
            Self::CodeObject => "hsaco",
        }
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Preprocessed | Self::Ir | Self::Assembly)
    }
}

impl Action {
    /// The options, without those that change the kind of output.
    pub fn plain_options(&self) -> &[Text] {
        let mut tails = OVERRIDES.iter().map(|(tail, _)| *tail).chain([AS_HEADER]);
        let without = |tail| self.options.strip_suffix(&Text::words(tail)[..]);
        tails.find_map(without).unwrap_or(&self.options)
    }

    pub fn product(&self) -> Option<Product> {
        let natural = match self.kind.output()? {
            DataKind::Bitcode => Product::Bitcode,
            DataKind::Relocatable => Product::Object,
            DataKind::Executable => Product::CodeObject,
            DataKind::Spirv => return None,
            _ if self.kind == ActionKind::Preprocess => Product::Preprocessed,
            _ => Product::Assembly,
        };
        let overridden =
            OVERRIDES.iter().find(|(tail, _)| self.options.ends_with(&Text::words(tail)));
        Some(overridden.map_or(natural, |(_, product)| *product))
    }

    fn recast(&self, kind: ActionKind, tail: &str) -> Self {
        Self { kind, options: [self.options.clone(), Text::words(tail)].concat(), ..self.clone() }
    }
}

impl Job {
    /// What the last action writes.
    pub fn product(&self) -> Option<Product> {
        self.actions.last()?.product()
    }

    /// With these options after its own, wherever it optimizes or generates code.
    pub fn with_added_options(&self, options: &[Text]) -> Job {
        let mut job = self.clone();
        for action in job.actions.iter_mut().filter(|action| action.kind.runs_passes()) {
            let end = action.plain_options().len();
            action.options.splice(end..end, options.iter().cloned());
        }
        job
    }

    /// This job truncated at `product`, or `None` if it never produces that.
    pub fn stopping_at(&self, product: Product) -> Option<Job> {
        let mut job = Job { actions: self.actions_up_to(product)?, ..self.clone() };
        if product == Product::Preprocessed {
            // Given a precompiled header, `clang -E` reads the file that it was made from.
            job.inputs.retain(|input| input.kind != DataKind::PrecompiledHeader);
        }
        Some(job)
    }

    /// A job whose result is the IR that the front end writes, as text.
    pub fn front_end_only(&self) -> Option<Job> {
        self.with_front_end(AS_IR)
    }

    /// A job whose result is its source as a precompiled header.
    pub fn precompiling(&self) -> Option<Job> {
        self.with_front_end(AS_HEADER)
    }

    /// A job that prints a rule for make with the headers that its source includes. `None` if the
    /// source is not preprocessed.
    pub fn listing_headers(&self, lists_system_headers: bool) -> Option<Job> {
        let at = self.first_reader()?;
        let action =
            Action { options: self.actions[at].plain_options().into(), ..self.actions[at].clone() };
        // An action must write something, and the macros are the least.
        let (kind, product) = match action.kind {
            ActionKind::Assemble if self.source()?.name.ends_with(b".S") => (action.kind, ""),
            kind if kind.runs_front_end() => {
                (ActionKind::CompileToBitcode, "-Xclang -E -Xclang -dM")
            }
            _ => return None,
        };
        let system = if lists_system_headers { "-Xclang -sys-header-deps" } else { "" };
        let action = action.recast(kind, &format!("{PRINT_RULE} {system} {product}"));
        Some(Job { actions: [&self.actions[..at], &[action]].concat(), ..self.clone() })
    }

    pub fn is_precompiling(&self) -> bool {
        self.actions.last().is_some_and(|action| action.options.ends_with(&Text::words(AS_HEADER)))
    }

    fn with_front_end(&self, tail: &str) -> Option<Job> {
        let at = self.actions.iter().position(|action| action.kind.runs_front_end())?;
        let front_end = self.actions[at].recast(ActionKind::CompileToBitcode, tail);
        Some(Job { actions: [&self.actions[..at], &[front_end]].concat(), ..self.clone() })
    }

    fn actions_up_to(&self, product: Product) -> Option<Vec<Action>> {
        use ActionKind::*;
        let actions = &self.actions;
        if let Some(last) = actions.iter().rposition(|action| action.product() == Some(product)) {
            return Some(actions[..=last].to_vec());
        }
        let ending_with = |kind: ActionKind, new_kind: ActionKind, tail: &str| {
            let at = actions.iter().position(|action| action.kind == kind)?;
            Some([&actions[..at], &[actions[at].recast(new_kind, tail)]].concat())
        };
        match product {
            Product::Preprocessed => {
                let front_end = actions.iter().find(|action| action.kind.runs_front_end())?;
                Some(vec![front_end.recast(CompileToBitcode, AS_PREPROCESSED)])
            }
            Product::Bitcode => ending_with(CompileToRelocatable, CompileWithDeviceLibs, "")
                .or_else(|| ending_with(CodegenToRelocatable, CodegenToAssembly, AS_BITCODE)),
            Product::Ir => {
                ending_with(CodegenToRelocatable, CodegenToAssembly, AS_IR).or_else(|| {
                    let mut actions = self.actions_up_to(Product::Bitcode)?;
                    actions.push(Action::new(CodegenToAssembly, &Text::words(AS_IR)));
                    Some(actions)
                })
            }
            Product::Assembly => ending_with(CodegenToRelocatable, CodegenToAssembly, "")
                .or_else(|| ending_with(CompileToRelocatable, CompileToRelocatable, AS_ASSEMBLY)),
            Product::Object | Product::CodeObject => None,
        }
    }
}
