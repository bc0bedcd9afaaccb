//! Removes, in one edit, the parts of system headers that the user's code does not reach.

use super::super::edit::Edit;
use super::super::syntax::{Item, ItemKind, Liveness, Reach, Syntax};
use super::roots::runs_on_device;

/// The pragmas of system headers that change what code means.
const MEANINGFUL_PRAGMAS: [&str; 3] = ["force_cuda_host_device", "pack", "OPENCL"];

/// How much of the user's code to keep.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// What is marked `used`, and what that uses.
    Marked,
    /// The kernels and what they use. Host code reaches far into the standard library.
    Kernels,
    /// All but the host functions that nothing else uses. A template can crash the front end with
    /// no caller.
    NoHostCode,
    All,
}

impl Extent {
    /// Whether this item of the user's stays although it is neither marked nor used.
    fn covers(self, syntax: &Syntax, item: &Item) -> bool {
        match self {
            Self::Marked => false,
            Self::Kernels => syntax.is_kernel(item),
            Self::NoHostCode => !is_host_function(syntax, item),
            Self::All => true,
        }
    }
}

fn is_host_function(syntax: &Syntax, item: &Item) -> bool {
    item.kind == ItemKind::Function && item.template.is_none() && !runs_on_device(syntax, item)
}

/// As the user's code shrinks, it reaches less.
pub fn slicing(syntax: &Syntax) -> Vec<Edit> {
    let has_headers = syntax.tokens.iter().any(|token| token.is_system);
    Vec::from_iter(has_headers.then(|| unreached(syntax, Extent::All)))
}

pub fn unreached(syntax: &Syntax, extent: Extent) -> Edit {
    let is_root = |item: &Item| {
        let first = &syntax.tokens[item.span.start];
        let last = &syntax.tokens[item.span.end - 1];
        let name = syntax.name_of(item);
        match syntax.parent(item).filter(|parent| parent.kind != ItemKind::Namespace) {
            Some(parent) => {
                let is_called_by_name = item.kind == ItemKind::Function
                    && name.is_some_and(|name| Some(name) != syntax.name_of(parent))
                    && !["virtual", "friend"].contains(&&*first.text);
                let goes_by_name = last.is_system || (extent == Extent::Marked && !item.is_local);
                !(is_called_by_name && goes_by_name) || syntax.is_marked_used(item)
            }
            None if item.kind == ItemKind::Directive && first.is_system => {
                MEANINGFUL_PRAGMAS.iter().any(|word| first.text.contains(word))
            }
            None if syntax.is_marked_used(item) => true,
            None if last.is_system => {
                extent == Extent::All
                    && syntax.is_kernel(item)
                    && item.template.is_none()
                    && item.body.is_some()
            }
            None => {
                first.is_system
                    || extent.covers(syntax, item)
                    || (name.is_none() && item.kind != ItemKind::Function)
            }
        }
    };
    Liveness::unneeded(syntax, Reach::Globals, &is_root).into_iter().map(Edit::delete).collect()
}
