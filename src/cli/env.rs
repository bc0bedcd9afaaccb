//! `env`: the shell commands that protect every program started afterwards.

use std::path::PathBuf;

use bstr::ByteSlice;

use super::call_flags::CallFlags;
use super::common::Common;
use super::failure::{Exit, Failure};
use super::print;
use crate::intercept::{Interposer, variables_without_interposer};
use crate::server::Address;
use crate::toolchain::path_variable;
use crate::util::Text;

/// Print the shell commands that sandbox and cache the compiles of every program started afterwards
///
/// A per-user server starts with the first compile, and leaves when it is idle.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  eval \"$(comgr-sandbox env)\"\n  comgr-sandbox env --shell fish | source\n  eval \"`comgr-sandbox env --shell csh`\""
)]
pub struct Env {
    /// The syntax to print
    #[arg(long, value_enum, default_value = "sh")]
    shell: Shell,
    /// Print the commands that turn it off again
    #[arg(long)]
    unset: bool,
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
}

impl Env {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        let variables = if self.unset {
            variables_without_interposer()
        } else {
            let interposer = Interposer::install(interposer_dirs(common))?;
            let own = interposer.variables(&self.flags.options(common)).into_iter();
            own.chain(common.store_variables(false)).chain(common.debug_log_variable()).collect()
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
}

/// If the file went missing, the loader would complain at each program's start. So it is kept out of
/// the cache directory, which users delete, and where a Slurm job's other nodes find it too.
fn interposer_dirs(common: &Common) -> impl Iterator<Item = PathBuf> {
    let data = path_variable("XDG_DATA_HOME")
        .or_else(|| Some(path_variable("HOME")?.join(".local/share")));
    let store = common.store_dir().and_then(|dir| std::path::absolute(dir).ok());
    data.map(|data| data.join("comgr-sandbox")).into_iter().chain(store).chain(Address::dirs())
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
            }
            .into());
        };
        let (start, quoted) = match self {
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
