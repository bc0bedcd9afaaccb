//! Reads preprocessed source, and tells the user's own code from libraries and system headers.

use std::path::{Component, Path};

use reduce::syntax::{Token, lex};

use crate::recipe::BUILTIN_HEADER;
use crate::recipe::opencl_header::STUB_HEADER;

/// Applies to headers that are passed to comgr by name.
pub fn is_users_header(name: &str) -> bool {
    ![BUILTIN_HEADER, STUB_HEADER].contains(&name)
}

/// The file and the flags of a line such as `# 12 "a.h" 1 3`.
pub fn line_marker(line: &str) -> Option<(&str, &str)> {
    let rest =
        line.strip_prefix("# ").filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))?;
    rest.split_once('"')?.1.rsplit_once('"')
}

fn dir_of(file: &str) -> impl Iterator<Item = Component<'_>> {
    Path::new(file)
        .parent()
        .into_iter()
        .flat_map(Path::components)
        .filter(|it| *it != Component::CurDir)
}

/// A header that is not beside the main file counts as a library's, even if `-I` found it.
pub fn without_line_markers(preprocessed: &str) -> Vec<Token> {
    let main_file = preprocessed.lines().rev().find_map(line_marker).unwrap_or_default().0;
    let mut tokens = Vec::new();
    let mut region = String::new();
    let mut is_system = false;
    for line in preprocessed.lines().chain(["# 0 \"\""]) {
        match line_marker(line) {
            Some((file, flags)) => {
                tokens.extend(
                    lex(&std::mem::take(&mut region))
                        .into_iter()
                        .map(|token| Token { is_system, ..token }),
                );
                is_system = flags.contains('3')
                    || !is_users_header(file)
                    || !dir_of(file).eq(dir_of(main_file));
            }
            None => region.extend([line, "\n"]),
        }
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_beside_the_main_file_is_the_users() {
        let text = "# 1 \"k.hip\"\n# 1 \"./own.h\" 1\na\n# 1 \"lib/scan.hpp\" 1\nb\n# 1 \"vector\" 1 3\nc\n# 2 \"k.hip\" 2\nd\n";
        assert_eq!(
            Vec::from_iter(without_line_markers(text).iter().map(|it| it.is_system)),
            [false, true, true, false]
        );
    }
}
