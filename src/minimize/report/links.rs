//! Links for a report's reader. Each holds its whole query, so nothing is sent until it is followed.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use serde_json::json;

use crate::job::Target;
use crate::minimize::command::{ToolCommand, shell_line};
use crate::minimize::scrub::Scrubber;
use crate::minimize::setup::Language;
use crate::minimize::state::State;
use crate::util::Text;

/// Servers refuse longer ones.
const MAX_URL: usize = 8_000;

/// The IR if there is any, and else the source, with a build that has assertions.
pub fn compiler_explorer(
    State { setup, text, ir, .. }: &State,
    command: &ToolCommand,
    driver_flags: &[Text],
    scrubber: &Scrubber,
) -> Option<String> {
    let (language, compiler, source, options) = match ir {
        Some(ir) => {
            let shows_output =
                |option: &&String| !["-filetype=obj", "-disable-output"].contains(&option.as_str());
            (
                "llvm",
                format!("{}-assertions-trunk", ir.command[0]),
                &ir.text,
                shell_line(ir.options().filter(shows_output)),
            )
        }
        None if setup.has_front_end() && !text.trim().is_empty() => {
            let triple = command.head.iter().skip_while(|word| *word != "-triple").nth(1)?;
            let target = match (setup.language, &setup.target) {
                (_, target) if *target == Target::none() => return None,
                (Language::C, target) => format!("-x c --target={triple} -mcpu={target}"),
                (Language::Cxx, target) => format!("--target={triple} -mcpu={target}"),
                (_, target) if setup.is_hip() => {
                    format!("-x hip --cuda-device-only --offload-arch={target}")
                }
                (_, target) => format!("-x cl --target={triple} -mcpu={target}"),
            };
            let flags = shell_line(driver_flags.iter().map(|flag| flag.lossy()));
            ("c++", "clang_assertions_trunk".into(), text, format!("{target} -nogpulib {flags}"))
        }
        None => return None,
    };
    let compilers = [json!({ "id": compiler, "options": scrubber.scrub(&options) })];
    let session = json!({ "id": 1, "language": language, "source": scrubber.scrub(source), "compilers": compilers });
    let state = URL_SAFE.encode(json!({ "sessions": [session] }).to_string());
    Some(format!("https://godbolt.org/clientstate/{state}")).filter(|url| url.len() <= MAX_URL)
}

/// Each term must be in the issue as it stands here.
pub fn tracker_search(terms: &[String]) -> Option<String> {
    let quoted = terms.iter().map(|term| format!(" \"{}\"", term.replace('"', " ")));
    let query = format!("is:issue{}", String::from_iter(quoted));
    let query = String::from_iter(form_urlencoded::byte_serialize(query.as_bytes()));
    (!terms.is_empty()).then(|| format!("https://github.com/llvm/llvm-project/issues?q={query}"))
}
