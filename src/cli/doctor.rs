//! `doctor`: what is installed, and what is wrong with it.

use std::path::PathBuf;

use serde_json::json;

use super::common::Common;
use super::failure::{Exit, Failure};
use super::print;
use crate::doctor::{Difference, Fact, Options, Warning, differences, examine, read_facts};
use crate::sandbox::Scratch;
use crate::store::Store;
use crate::util::{Text, counted};

/// List the ROCm installations and GPUs, test each compiler, and warn of known problems
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  comgr-sandbox doctor --json > good.json     # where it works\n  \
    comgr-sandbox doctor --compare good.json    # where it fails"
)]
pub struct Doctor {
    /// Show only what differs from this output of `doctor --json`
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    /// A copy of /sys/class/kfd/kfd/topology to read in its place
    #[arg(long, value_name = "DIR")]
    topology: Option<PathBuf>,
}

impl Doctor {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        let unreadable = |path: &PathBuf, error| {
            Failure::usage(format!("cannot read {}: {error}", Text::from(&**path)))
        };
        let other = self
            .compare
            .as_ref()
            .map(|path| read_facts(path).map_err(|error| unreadable(path, error)))
            .transpose()?;
        if let Some(path) = &self.topology {
            path.join("nodes").read_dir().map(drop).map_err(|error| unreadable(path, error))?;
        }

        // The compilers are tested even if the store is unusable.
        let own = common.open_store();
        let scratch = Scratch::create().ok();
        let trouble = own.as_ref().err().map(|failure| {
            Warning::new(
                "store",
                failure.to_string(),
                "fix its permissions, or name another directory",
            )
        });
        let store = own.ok().or_else(|| {
            Store::open(scratch.as_ref()?.path(), Default::default()).ok().map(Into::into)
        });
        let named = common.named_installation()?;
        let mut facts = examine(Options {
            store: store.as_ref(),
            limits: common.limits(),
            named,
            topology: self.topology.as_deref(),
        });
        facts.extend(trouble.map(Fact::Warning));
        match (other, common.json) {
            (Some(other), json) => compare(&differences(&other, &facts), &facts, json),
            (None, true) => facts.iter().for_each(|fact| print::json([json!(fact)])),
            (None, false) => list(&facts),
        }
        let has_compiler =
            facts.iter().any(|fact| matches!(fact, Fact::Compiler { works: true, .. }));
        Ok(if has_compiler { Exit::Done } else { Exit::Environment })
    }
}

fn warning(Warning { problem, remedy, .. }: &Warning) -> String {
    format!("warning: {}\n  remedy: {remedy}", Text::from(&**problem))
}

fn list(facts: &[Fact]) {
    let mut current = None;
    let or_unknown = |text: &Option<String>| text.clone().unwrap_or("?".into());
    for fact in facts {
        match fact {
            Fact::Kernel { release } => print::line(format!("Linux {release}")),
            Fact::Library { name, version, hash, path, installation, origin } => {
                if current.replace(installation) != Some(installation) {
                    print::line(format!("{installation} (from {origin})"));
                }
                print::line(format!(
                    "  {name:<18} {:<14} {:.12}  {path}",
                    Text::from(or_unknown(version)).to_string(),
                    or_unknown(hash)
                ));
            }
            Fact::Compiler { comgr, clang, works, .. } => {
                let verdict = if *works { "compiles a small kernel" } else { "does NOT compile" };
                print::line(format!(
                    "  comgr {} with clang {} {verdict}",
                    or_unknown(comgr),
                    or_unknown(clang)
                ));
            }
            Fact::Gpu { arch, cus } => print::line(format!(
                "GPU {arch}{}",
                cus.map(|cus| format!(", {cus} CUs")).unwrap_or_default()
            )),
            Fact::Variable { name, value } => print::line(format!("{name}={value}")),
            Fact::Warning(found) => print::line(warning(found)),
            Fact::Other => {}
        }
    }
    let count = |is_it: fn(&Fact) -> bool, noun| {
        counted(facts.iter().filter(|fact| is_it(fact)).count() as u64, noun)
    };
    print::line(format!(
        "{}, {}",
        count(|it| matches!(it, Fact::Gpu { .. }), "GPU"),
        count(|it| matches!(it, Fact::Warning(_)), "warning")
    ));
}

fn compare(differences: &[Difference], facts: &[Fact], json: bool) {
    if json {
        return differences.iter().for_each(|difference| {
            print::json([json!({ "kind": "difference" }), json!(difference)])
        });
    } else if differences.is_empty() {
        print::line("no difference");
    }
    let side = |values: &[String]| {
        Text::from(if values.is_empty() { "none".into() } else { values.join(", ") })
    };
    for Difference { subject, there, here, is_only_the_build } in differences {
        let remark = if *is_only_the_build { ": the same version, but another build" } else { "" };
        print::line(format!(
            "{}{remark}\n  there: {}\n  here:  {}",
            Text::from(&**subject),
            side(there),
            side(here)
        ));
        for fact in facts {
            if let Fact::Warning(found) = fact
                && *subject == format!("warning {}", found.check)
            {
                print::line(format!("  {}", warning(found)));
            }
        }
    }
}
