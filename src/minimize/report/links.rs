//! Links for a report's reader. Each holds its whole query, so nothing is sent until it is followed.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use serde_json::json;

use crate::job::{Crash, CrashKind};
use crate::minimize::bug::Bug;
use crate::minimize::command::shell_line;
use crate::minimize::findings::Ir;
use crate::minimize::scrub::Scrubber;
use crate::minimize::state::State;
use crate::workaround::RunningPass;

/// Servers refuse longer ones.
const MAX_URL: usize = 8_000;
/// GitHub refuses a query of more than 256 characters.
const MAX_PHRASE: usize = 100;

/// The IR if there is any, and else the source, with a build that has assertions.
pub fn compiler_explorer(
    State { setup, text, .. }: &State,
    ir: Option<&Ir>,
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
            let target = match setup.is_hip() {
                true => format!("-x hip --cuda-device-only --offload-arch={}", setup.target),
                false => format!("-x cl --target=amdgcn-amd-amdhsa -mcpu={}", setup.target),
            };
            let flags = shell_line(setup.flags().iter().map(|flag| flag.lossy()));
            ("c++", "clang_assertions_trunk".into(), text, format!("{target} -nogpulib {flags}"))
        }
        None => return None,
    };
    let compilers = [json!({ "id": compiler, "options": scrubber.scrub(&options) })];
    let session = json!({ "id": 1, "language": language, "source": scrubber.scrub(source), "compilers": compilers });
    let state = URL_SAFE.encode(json!({ "sessions": [session] }).to_string());
    Some(format!("https://godbolt.org/clientstate/{state}")).filter(|url| url.len() <= MAX_URL)
}

/// By the message's fixed words, or else by the innermost named function or the pass.
pub fn tracker_search(
    bug: &Bug,
    crash: Option<&Crash>,
    pass: Option<&RunningPass>,
) -> Option<String> {
    let phrase = if matches!(bug.kind(), None | Some(CrashKind::FatalError)) {
        let message =
            bug.signature.trim_start_matches("LLVM ERROR: ").trim_start_matches("error: ");
        let is_fixed = |word: &&str| {
            word.split(|c: char| !c.is_alphanumeric() && c != '_')
                .all(|part| !["_", "N"].contains(&part))
        };
        Vec::from_iter(message.split(' ').take_while(is_fixed)).join(" ")
    } else {
        let mut frames = crash
            .into_iter()
            .flat_map(|crash| &crash.backtrace)
            .filter(|frame| !frame.is_runtime());
        let function = frames.find_map(|frame| frame.function.as_deref()?.split(['(', '<']).next());
        function.or(pass.map(|pass| &*pass.name))?.into()
    };
    let query = format!("is:issue \"{:.MAX_PHRASE$}\"", phrase.replace('"', " "));
    let query = String::from_iter(form_urlencoded::byte_serialize(query.as_bytes()));
    (!phrase.is_empty()).then(|| format!("https://github.com/llvm/llvm-project/issues?q={query}"))
}
