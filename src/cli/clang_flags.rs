//! Lets commands take flags as clang spells them, such as `-std=c++17` and `-mllvm -x`, which clap
//! cannot parse. They are moved behind `--`, in their order.

use std::ffi::OsString;

use clap::Command;

use crate::clang::options::{Group, has_known_form, takes_separate_value};

/// The options of clang, llc and opt with two dashes. Any other is treated as a typo of one of ours.
const LONG_FLAGS: [&str; 23] = [
    "--amdgpu-",
    "--filetype",
    "--global-isel",
    "--march",
    "--mattr",
    "--mcpu",
    "--mtriple",
    "--passes",
    "--verify-",
    "--coverage",
    "--gcc-",
    "--no-gpu-",
    "--no-offload-",
    "--target",
    "--offload-",
    "--cuda-",
    "--genco",
    "--gpu-",
    "--hip-",
    "--rocm-",
    "--save-temps",
    "--std",
    "--sysroot",
];

const COMPILING: [&str; 3] = ["build", "compare", "minimize"];

pub fn move_behind_separator(arguments: Vec<OsString>, cli: &Command) -> Vec<OsString> {
    let compiling =
        || cli.get_subcommands().filter(|command| COMPILING.contains(&command.get_name()));
    let our_options = || compiling().flat_map(Command::get_arguments).chain(cli.get_arguments());
    let mut ours = Vec::new();
    let mut clangs = Vec::new();
    let mut command: Option<String> = None;
    let mut operands = 0;
    // Only the driver knows whether a word after an unknown option is its value.
    let mut is_in_doubt = false;
    let mut rest = arguments.iter().cloned();
    ours.extend(rest.next());
    while let Some(argument) = rest.next() {
        let text = argument.to_string_lossy().into_owned();
        let named = our_options().find(|option| {
            option.get_long().is_some_and(|long| text == format!("--{long}"))
                || option.get_short().is_some_and(|short| text == format!("-{short}"))
        });
        if text == "--" {
            clangs.extend(rest.by_ref());
        } else if let Some(option) = named {
            ours.push(argument);
            ours.extend(rest.by_ref().take(option.get_action().takes_values().into()));
        } else if is_clang_flag(&text) {
            clangs.push(argument);
            clangs.extend(rest.by_ref().take(takes_separate_value(text.as_bytes()).into()));
            is_in_doubt |= !has_known_form(text.as_bytes());
        } else if text.starts_with('-') {
            ours.push(argument);
        } else if is_in_doubt
            && (operands > 1 || matches!(command.as_deref(), Some("build" | "compare")))
        {
            clangs.push(argument);
        } else {
            operands += 1;
            command = command.or(Some(text));
            ours.push(argument);
        }
    }
    match command.as_deref() {
        Some(name) if COMPILING.contains(&name) => [ours, vec!["--".into()], clangs].concat(),
        _ => arguments,
    }
}

fn is_clang_flag(text: &str) -> bool {
    match text.as_bytes() {
        [b'-', b'-', ..] => LONG_FLAGS.iter().any(|start| text.starts_with(start)),
        // -j4 and -oFILE are ours.
        [b'-'] | [b'-', b'h'] | [b'-', b'j', ..] => false,
        _ if Group(&[text.into()]).names_output() => false,
        [b'-' | b'@', ..] => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::CommandFactory;

    fn moved(line: &str) -> String {
        let arguments = line.split(' ').map(OsString::from).collect();
        let moved = move_behind_separator(arguments, &super::super::Cli::command());
        moved.join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn clangs_flags_keep_their_order_and_their_values() {
        assert_eq!(
            moved("x build -D A a.hip -o - -mllvm -v -j2 --arch gfx90a -O1 -v b.hip -- -UA"),
            "x build a.hip -o - -j2 --arch gfx90a -v b.hip -- -D A -mllvm -v -O1 -UA"
        );
    }

    #[test]
    fn what_may_be_a_value_stays_with_its_option() {
        assert_eq!(
            moved("x build a.hip -B d -j2 b.hip -DA"),
            "x build a.hip -j2 -- -B d b.hip -DA"
        );
        assert_eq!(
            moved("x minimize -fnew a.hip -B d -o e"),
            "x minimize a.hip -o e -- -fnew -B d"
        );
    }

    #[test]
    fn other_commands_are_left_alone() {
        assert_eq!(moved("x --store build show -O1 ab"), "x --store build show -O1 ab");
    }
}
