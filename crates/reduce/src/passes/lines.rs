//! Passes for assembly and lists of options, where each token is a line.

use super::super::edit::{Edit, runs};
use super::super::syntax::Syntax;

const OPENERS: [&str; 7] =
    [".macro", ".if", ".rept", ".irp", ".amdhsa_kernel", ".amdgpu_metadata", ".amd_kernel_code_t"];

/// Removes a block that must go whole, or only its first and last line.
pub fn blocks(syntax: &Syntax) -> Vec<Edit> {
    let mut edits = Vec::new();
    let mut open = Vec::new();
    for (at, line) in syntax.tokens.iter().map(|line| line.text.trim()).enumerate() {
        let first_word = line.split_whitespace().next().unwrap_or_default();
        if line.ends_with('{') || first_word.starts_with(".if") || OPENERS.contains(&first_word) {
            open.push(at);
        } else if let Some(start) = open.pop_if(|_| line == "}" || first_word.starts_with(".end")) {
            edits.extend([Edit::keep(start..at + 1, start + 1..at), Edit::delete(start..at + 1)]);
        }
    }
    edits.reverse();
    edits
}

pub fn runs_of_lines(syntax: &Syntax) -> Vec<Edit> {
    runs(syntax.tokens.len()).map(Edit::delete).collect()
}
