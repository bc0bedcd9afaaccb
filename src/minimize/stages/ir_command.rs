//! The `llc` or `opt` command that does with IR what a setup does.

use crate::job::Target;
use crate::minimize::command::Tool;
use crate::minimize::findings::Component;
use crate::minimize::oracle::Backend;
use crate::minimize::setup::Setup;

pub const FILE: &str = "reduced.ll";

pub fn of(backend: Backend, setup: &Setup, component: Component) -> Vec<String> {
    let triple = match backend {
        Backend::Tool(own) if own.tool != Tool::Clang => {
            return [vec![own.tool.to_string()], own.command(setup).arguments()].concat();
        }
        Backend::Tool(own) => own.triple.as_deref(),
        Backend::Comgr(_) => Some("amdgcn-amd-amdhsa"),
    };
    let level = match &*setup.level.lossy() {
        level @ ("-O0" | "-O1" | "-O2" | "-O3") => level.to_owned(),
        _ => "-O2".into(),
    };
    let own = match component {
        Component::Optimizer => format!("opt -passes=default<{}> -disable-output", &level[1..]),
        _ => format!("llc {level} -filetype=obj -o /dev/null"),
    };
    let mut command = Vec::from_iter(own.split(' ').map(String::from));
    command.extend(triple.map(|triple| format!("-mtriple={triple}")));
    if setup.target != Target::none() {
        command.push(format!("-mcpu={}", setup.target.processor));
    }
    let words = Vec::from_iter(setup.options.iter().flatten().filter(|word| *word != "-Xclang"));
    for (at, word) in words.iter().enumerate() {
        let value = words.get(at + 1).map(|value| value.lossy()).unwrap_or_default();
        command.extend(match &*word.lossy() {
            "-mllvm" => Some(value.into_owned()),
            "-target-feature" => Some(format!("-mattr={value}")),
            "-mwavefrontsize64" => Some("-mattr=+wavefrontsize64".into()),
            _ => None,
        });
    }
    command.push(FILE.into());
    command
}
