//! Parses comgr's verbose log, which mixes comgr's own lines with the compiler's diagnostics.

use bstr::ByteSlice;

use crate::job::Outcome;
use crate::util::Text;

/// Replaces the worker's temporary directory in stored logs and outputs.
pub const TEMPORARY_DIR: &str = "$TMPDIR";

pub const ACTION_START: &str = "amd_comgr_do_action:";
const HEADINGS: [&str; 3] = [ACTION_START, "Extracting Bundle:", "Extracting Bitcode Bundle:"];
/// The newest comgr begins some of its own lines with this.
pub const LOGGER_PREFIX: &str = "comgr: ";
const COMMAND_LABELS: [&str; 2] =
    ["COMGR::executeInProcessDriver argv: ", "     Driver Job Args: "];
const OPTION_LABELS: [&str; 3] =
    ["\t     Options:", "    Compilation Args: ", "        SPIR-V Flags: "];

enum Line<'a> {
    /// One of comgr's own log lines.
    Verbose,
    Command(&'a [u8]),
    Diagnostic(&'a [u8]),
}

fn classify(log: &[u8]) -> impl Iterator<Item = Line<'_>> {
    let mut inside_quotes = false;
    log.lines().map(move |whole| {
        let line = whole.strip_prefix(LOGGER_PREFIX.as_bytes()).unwrap_or(whole);
        let after =
            |labels: &[&str]| labels.iter().find_map(|label| line.strip_prefix(label.as_bytes()));
        let command = after(&COMMAND_LABELS);
        // comgr does not escape arguments, so one that contains a newline continues on the next
        // line.
        if inside_quotes || command.or(after(&OPTION_LABELS)).is_some() {
            inside_quotes = (inside_quotes || line.contains(&b'"')) && !line.ends_with(b"\"");
            command.map_or(Line::Verbose, Line::Command)
        } else if line.is_empty()
            || HEADINGS.iter().any(|it| line == it.as_bytes())
            || is_field(line)
        {
            Line::Verbose
        } else {
            Line::Diagnostic(whole)
        }
    })
}

fn is_field(line: &[u8]) -> bool {
    const FIELDS: &[&str] = &[
        "ActionKind",
        "IsaName",
        "Path",
        "Language",
        "ReturnStatus",
        "Comgr Branch-Commit",
        "LLVM Commit",
        "File System",
        "Linking Bitcode",
        "Linking Bundle",
        "Linking Archive",
        "Extracting Bundle",
        "Extracting Bitcode Archive",
        "Bundle Entry ID",
        "Unbundled Files Extension",
        "Input Filename",
        "Output Filename",
    ];
    let text = line.trim_ascii_start();
    let Some((name, _)) = text.split_once_str(":").filter(|_| text.len() < line.len()) else {
        return false;
    };
    // For example `Embedded 12 clang builtins at`. clang never indents its own lines with a tab.
    let is_embedding =
        name.starts_with(b"Embedded ") && (line.starts_with(b"\t") || name.ends_with(b" headers"));
    let is_command = name.ends_with(b"Command") && line.starts_with(b"\t");
    is_embedding || is_command || FIELDS.iter().any(|field| name == field.as_bytes())
}

pub fn announces_command(text: &[u8]) -> bool {
    COMMAND_LABELS.iter().any(|label| text.contains_str(label))
}

/// The `clang -cc1` and linker lines, as comgr wrote them.
pub fn commands(log: &[u8]) -> Vec<String> {
    let command = |line| match line {
        Line::Command(command) => Some(command.to_str_lossy().into_owned()),
        _ => None,
    };
    classify(log).filter_map(command).collect()
}

/// The compiler's diagnostics, as clang would print them.
pub fn diagnostics(log: &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    for line in classify(log) {
        if let Line::Diagnostic(line) = line {
            text.extend(without_temporary_paths(line));
            text.push(b'\n');
        }
    }
    text
}

/// The diagnostics of the last action that started.
pub fn last_diagnostics(log: &[u8]) -> String {
    let start = log.rfind(ACTION_START).unwrap_or(0);
    diagnostics(&log[start..]).to_str_lossy().into_owned()
}

/// The part of a log that the job's action at this position wrote.
pub fn of_action(log: &[u8], action: usize) -> Vec<u8> {
    let mut started = 0;
    let is_within = |line: &&[u8]| {
        let own = line.strip_prefix(LOGGER_PREFIX.as_bytes()).unwrap_or(line);
        started += usize::from(own.trim_ascii_end() == ACTION_START.as_bytes());
        started.max(1) == action + 1
    };
    log.lines_with_terminator().filter(is_within).flatten().copied().collect()
}

/// A one-line reason why a job produced no result.
pub fn reason(outcome: &Outcome, log: &[u8]) -> String {
    let said = last_diagnostics(log);
    let with = |word| said.lines().find(|line| line.contains(word));
    let first_error = with("error: ").or(with("error")).or(said.lines().next());
    let reason = outcome.crash().map(|crash| &*crash.signature).or(first_error);
    Text::from(reason.unwrap_or("the compiler gave no reason")).to_string()
}

/// Reduces each path in `$TMPDIR/comgr-*/{input,include,output}/` to its file name.
pub fn without_temporary_paths(text: &[u8]) -> Vec<u8> {
    let prefix = format!("{TEMPORARY_DIR}/comgr-");
    let mut pieces = text.split_str(&prefix);
    let mut clean = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let parts: Vec<&[u8]> = piece.splitn_str(3, "/").collect();
        match parts[..] {
            [_, b"input" | b"include" | b"output" | b"rocm", rest] => clean.extend(rest),
            _ => clean.extend([prefix.as_bytes(), piece].concat()),
        }
    }
    clean
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const LOG: &str = "amd_comgr_do_action:\n\t  ActionKind: X\n\t     Options: \"-DA=1\n2\"\n\
        \t        Path: \n     Driver Job Args: clang \"-cc1\" \"-O3\"\n\
        $TMPDIR/comgr-12-0-ab/include/a.h:1:2: error: no\n    1 | Path: x\n\tReturnStatus: ERROR\n\n";

    #[test]
    fn diagnostics_and_commands_are_told_from_chatter() {
        assert_eq!(diagnostics(LOG.as_bytes()).as_bstr(), "a.h:1:2: error: no\n    1 | Path: x\n");
        assert_eq!(commands(LOG.as_bytes()), ["clang \"-cc1\" \"-O3\""]);
    }

    #[test]
    fn the_newest_comgrs_lines_are_not_diagnostics() {
        let log = "comgr: amd_comgr_do_action:\n\t  ActionKind: X\n\t Embedded 12 libc++ headers at: a\n\
            \t Embedded 3 clang builtins at: b\n\t     Linking Bitcode: c\n      Linking Bundle: d\n\
            comgr:      Driver Job Args: clang \"-cc1\"\ncomgr: cannot do that\n\
            comgr: \tReturnStatus: AMD_COMGR_STATUS_ERROR\n\n";
        assert_eq!(last_diagnostics(log.as_bytes()), "comgr: cannot do that\n");
        assert_eq!(diagnostics(log.as_bytes()).as_bstr(), "comgr: cannot do that\n");
        assert_eq!(commands(log.as_bytes()), ["clang \"-cc1\""]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_truncated_log_keeps_its_whole_lines(cut in 0..LOG.len(), noise: Vec<u8>) {
            let start = &LOG.as_bytes()[..cut];
            let whole_lines = &start[..start.rfind_byte(b'\n').map_or(0, |at| at + 1)];
            let damaged = [start, &noise].concat();
            prop_assert!(diagnostics(&damaged).starts_with(&diagnostics(whole_lines)));
            prop_assert!(commands(&damaged).starts_with(&commands(whole_lines)));
        }
    }
}
