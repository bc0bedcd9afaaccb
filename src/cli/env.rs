//! `env`: the shell commands that protect every program started afterwards.

mod interposer_dir;

use std::path::PathBuf;

use bstr::ByteSlice;

use super::call_flags::CallFlags;
use super::common::Common;
use super::failure::{Exit, Failure};
use super::print;
use super::settings::Name;
use crate::intercept::{AUDIT_VARIABLE, Variables, variables_without_interposer};
use crate::util::Text;

/// Print the shell commands that sandbox and cache the compiles of every program started afterwards
///
/// A per-user server starts with the first compile, and leaves when it is idle.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  eval \"$(comgr-sandbox env)\"\n  comgr-sandbox env --shell fish | source\n  eval \"`comgr-sandbox env --shell csh`\"\n  comgr-sandbox env --shell lmod --interposer-dir /opt/comgr-sandbox/lib > comgr-sandbox.lua"
)]
pub struct Env {
    /// The syntax to print
    #[arg(long, value_enum, default_value = "sh")]
    shell: Shell,
    /// Print the commands that turn it off again
    #[arg(long)]
    unset: bool,
    /// Where to write the interposer, for a site that keeps one copy for everyone
    #[arg(long, value_name = "DIR", conflicts_with = "unset")]
    interposer_dir: Option<PathBuf>,
    #[command(flatten)]
    flags: CallFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shell {
    #[value(aliases = ["bash", "zsh"])]
    Sh,
    Fish,
    #[value(alias = "tcsh")]
    Csh,
    Lmod,
}

impl Env {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        let variables = match (self.unset, self.shell) {
            (true, Shell::Lmod) => {
                return Err(Failure::usage("a module needs no --unset: `module unload` undoes it"));
            }
            (true, _) => variables_without_interposer(),
            (false, _) => self.variables(common)?,
        };
        if common.json {
            let entry = |(name, value): &(&str, Option<Text>)| {
                (name.to_string(), value.as_ref().map(Text::lossy).into())
            };
            let variables: serde_json::Map<_, _> = variables.iter().map(entry).collect();
            print::json([serde_json::json!({ "variables": variables })]);
            return Ok(Exit::Done);
        }
        let commands =
            variables.iter().map(|(name, value)| self.shell.command(name, value.as_ref()));
        print::bytes(&commands.collect::<Result<Vec<_>, _>>()?.concat());
        Ok(Exit::Done)
    }

    fn variables(&self, common: &Common) -> Result<Variables, Failure> {
        let interposer = interposer_dir::install(self.interposer_dir.as_deref(), common)?;
        let mut variables = interposer.variables(&self.flags.options(common));
        let settings = &common.settings;
        // The server must log to the same file from any directory.
        let debug_log =
            settings.variable(Name::DebugLog).filter(|_| settings.is_flag(Name::DebugLog));
        let debug_log = debug_log.filter(|(_, path)| *path != Some("-".into()));
        variables.extend(settings.store_variables().into_iter().chain(debug_log));
        let is_module = matches!(self.shell, Shell::Lmod) && !common.json;
        if is_module {
            // A module is for everyone, so it takes nothing from the shell of the one who writes it.
            let is_from_shell = |variable| {
                let own =
                    [Name::Store, Name::Remote, Name::RemoteReadOnly, Name::SignKey, Name::Trust];
                own.into_iter().any(|name| name.variable() == variable && !settings.is_flag(name))
            };
            variables.retain(|(name, value)| match *name {
                "LD_PRELOAD" | AUDIT_VARIABLE => false,
                name if is_from_shell(name) => false,
                _ => value.is_some(),
            });
            variables.insert(0, (AUDIT_VARIABLE, Some(Text::from(&interposer.path))));
        }
        if is_module || self.interposer_dir.is_some() {
            interposer_dir::warn_if_private(&interposer.path);
        }
        Ok(variables)
    }
}

impl Shell {
    /// Each ends in a semicolon, because `eval` may join the lines.
    fn command(self, name: &str, value: Option<&Text>) -> Result<Vec<u8>, Failure> {
        let Some(value) = value else {
            return Ok(match self {
                Self::Sh => format!("unset {name};\n"),
                // Erasing a variable that is not set would fail.
                Self::Fish => format!("set -gx {name}; set -e {name};\n"),
                Self::Csh => format!("unsetenv {name};\n"),
                Self::Lmod => format!("unsetenv(\"{name}\")\n"),
            }
            .into());
        };
        let (start, quoted) = match self {
            Self::Lmod => {
                let function = if name == AUDIT_VARIABLE { "append_path" } else { "setenv" };
                return Ok(format!("{function}(\"{name}\", {})\n", lua_string(value)).into());
            }
            Self::Sh => (format!("export {name}="), value.replace("'", r"'\''")),
            Self::Fish => {
                (format!("set -gx {name} "), value.replace(r"\", r"\\").replace("'", r"\'"))
            }
            Self::Csh if value.contains(&b'\n') => {
                return Err(Failure::usage(format!(
                    "csh cannot set {name}, which has a line break"
                )));
            }
            Self::Csh => {
                (format!("setenv {name} "), value.replace("'", r"'\''").replace("!", r"\!"))
            }
        };
        Ok([start.as_bytes(), b"'", &quoted, b"';\n"].concat())
    }
}

fn lua_string(text: &[u8]) -> String {
    let escaped = text.iter().map(|byte| match byte {
        b'"' | b'\\' | ..b' ' | 0x7f.. => format!("\\{byte:03}"),
        _ => char::from(*byte).into(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
