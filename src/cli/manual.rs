//! `completions` and `man`, generated from the argument definitions.

use std::path::PathBuf;

use clap_complete::Shell;

use super::failure::{Exit, Failure};
use super::print;
use crate::util::write::{Unwritable, prepare_dir};

/// Print a shell's completions
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(comgr-sandbox completions bash)")]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self, mut cli: clap::Command) -> Result<Exit, Failure> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut cli, "comgr-sandbox", &mut script);
        print::bytes(&script);
        Ok(Exit::Done)
    }
}

/// Print the manual page, or write one for each command
#[derive(clap::Args)]
#[command(after_help = "Example:\n  comgr-sandbox man --out ~/.local/share/man/man1")]
pub struct Man {
    /// The directory to write into
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Man {
    pub fn run(self, cli: clap::Command) -> Result<Exit, Failure> {
        let Some(dir) = self.out else {
            let mut page = Vec::new();
            clap_mangen::Man::new(cli).render(&mut page).expect("writing to memory does not fail");
            print::bytes(&page);
            return Ok(Exit::Done);
        };
        prepare_dir(&dir)?;
        clap_mangen::generate_to(cli, &dir)
            .map_err(|source| Unwritable { path: dir.into(), source })?;
        Ok(Exit::Done)
    }
}
