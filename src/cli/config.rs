//! `config`: each setting, and where it came from.

use serde_json::json;

use super::common::Common;
use super::failure::{Exit, Failure};
use super::print;
use super::settings::{Name, config_files};
use crate::util::Text;

/// Show each setting, and where it came from
///
/// A flag wins over its variable, which wins over ~/.config/comgr-sandbox/config.toml, which wins
/// over /etc/comgr-sandbox.toml. In a file, each of the common options below but --json is a setting
/// of the same name, as are `share-find-db` and `remote-token`.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  comgr-sandbox config")]
pub struct Config;

impl Config {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        for name in Name::all() {
            let values = common.settings.shown(name);
            let origin = common.settings.origin(name).map_or("default".into(), |it| it.of(name));
            if common.json {
                let mut values = values.iter().map(Text::lossy);
                let value = match name.separator() {
                    Some(_) => json!(Vec::from_iter(values)),
                    None => json!(values.next()),
                };
                print::json([json!({ "setting": name.word(), "value": value, "origin": origin })]);
            } else {
                let value = Vec::from_iter(values.iter().map(Text::to_string)).join(", ");
                let value = if value.is_empty() { "(none)" } else { &value };
                print::line(format!("{:<16}  {value:<32}  {origin}", name.word()));
            }
        }
        for file in config_files().iter().filter(|file| !common.json && !file.exists()) {
            print::note(format!("there is no {}", Text::from(file)));
        }
        Ok(Exit::Done)
    }
}
