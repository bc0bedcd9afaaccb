//! Decides which calls of a captured program get a placeholder, and makes it.
//!
//! A placeholder names the recorded call that it answers. MIOpen writes placeholders into a scratch
//! cache, whose rows then give each key's call. A call whose result the program reads is compiled.

use bstr::ByteSlice;

use crate::engine::Request;
use crate::job::{DataKind, Output};
use crate::recording::{is_placeholder, placeholder};
use crate::util::Digest;

/// hiprtc adds these to a source for each name expression, and then looks for them in the result.
const NAME_EXPRESSION_MARKS: [&str; 2] = ["__amdgcn_name_expr_", "__hiprtc_"];
/// Only MIOpen's own kernels take such options.
const MIOPEN_OPTION_PREFIXES: [&str; 3] = ["-DMIOPEN_", "-DMIO_", "-DMLO_"];

#[derive(Clone, Copy, PartialEq)]
pub enum Placeholders {
    None,
    /// For a program that can write. MIOpen's cache is a scratch one, but the program may have others.
    ForMiopen,
    ForAll,
}

impl Placeholders {
    /// The call's only result, or `None` if it must be compiled.
    pub fn answer(self, request: &Request) -> Option<(Output, Vec<u8>)> {
        let job = &request.job;
        let action = &job.actions[0];
        let source = job.source().filter(|_| self != Self::None)?;
        let inputs = job.inputs.iter().filter(|input| input.is_source());
        let mut texts = inputs.filter_map(|input| request.contents.get(&input.content));
        let follows_one = texts.clone().any(is_placeholder);
        let is_miopens =
            |option: &[u8]| MIOPEN_OPTION_PREFIXES.iter().any(|it| option.starts_with_str(it));
        let may_begin = source.kind == DataKind::Source
            && job.is_understood()
            // A program asks for text in order to read it.
            && action.kind.output() != Some(DataKind::Source)
            && (self == Self::ForAll || action.options.iter().any(|option| is_miopens(option)))
            && !texts.any(|text| NAME_EXPRESSION_MARKS.iter().any(|mark| text.contains_str(mark)));
        (follows_one || may_begin).then(|| {
            let bytes = placeholder(Digest::of_value(&(
                job,
                crate::util::Text::from(&request.working_dir),
            )));
            let kind = action.kind.output().unwrap_or(source.kind);
            (
                Output { action: 0, kind, name: source.name.clone(), content: Digest::of(&bytes) },
                bytes,
            )
        })
    }
}
