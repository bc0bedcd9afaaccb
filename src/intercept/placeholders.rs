//! Decides which calls of a captured program get a placeholder, and makes it.
//!
//! A placeholder names the recorded call that it answers. MIOpen writes placeholders into a scratch
//! cache, whose rows then give each key's call. Every other call is compiled: no confinement can tell
//! where a program keeps its result.

use bstr::ByteSlice;

use crate::engine::Request;
use crate::job::{DataKind, Output};
use crate::recording::{is_placeholder, placeholder};
use crate::util::{Digest, Text};

/// hiprtc adds these to a source for each name expression, and then looks for them in the result.
const NAME_EXPRESSION_MARKS: [&str; 2] = ["__amdgcn_name_expr_", "__hiprtc_"];

/// The call's only result, or `None` if it must be compiled.
pub fn answer(request: &Request, is_from_miopen: bool) -> Option<(Output, Vec<u8>)> {
    let job = &request.job;
    let action = &job.actions[0];
    let source = job.source().filter(|_| is_from_miopen)?;
    let inputs = job.inputs.iter().filter(|input| input.is_source());
    let mut texts = inputs.filter_map(|input| request.contents.get(&input.content));
    let follows_one = texts.clone().any(is_placeholder);
    let may_begin = source.kind == DataKind::Source
        && job.is_understood()
        // A program asks for text in order to read it.
        && action.kind.output() != Some(DataKind::Source)
        && !texts.any(|text| NAME_EXPRESSION_MARKS.iter().any(|mark| text.contains_str(mark)));
    (follows_one || may_begin).then(|| {
        let bytes = placeholder(Digest::of_value(&(job, Text::from(&request.working_dir))));
        let kind = action.kind.output().unwrap_or(source.kind);
        (Output { action: 0, kind, name: source.name.clone(), content: Digest::of(&bytes) }, bytes)
    })
}
