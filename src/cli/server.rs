//! `server`: starting, asking and stopping the per-user server.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::common::Common;
use super::failure::{Exit, Failure};
use super::settings::seconds;
use super::{call_messages, print};
use crate::engine::EnginePool;
use crate::intercept::{Counts, ServerCounts, is_disabled, variables_without_interposer, wire};
use crate::server::{self, Address, Status};
use crate::toolchain::path_variable;
use crate::util::counted;
use crate::util::parallel::available_cores;

const DEFAULT_MAX_IDLE: Duration = Duration::from_secs(600);

/// Show, start or stop the per-user server, which keeps compilers loaded and leaves when it is idle
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  comgr-sandbox server status")]
pub enum Server {
    /// Show whether this shell's server is running, and what it has done
    #[command(after_help = "Example:\n  comgr-sandbox server status --json")]
    Status,
    /// Start it, so that `build` need not load comgr. After `env`, it starts on demand
    #[command(after_help = "Example:\n  comgr-sandbox server start")]
    Start,
    /// Stop it. A program that is compiling starts a new one
    #[command(after_help = "Example:\n  comgr-sandbox server stop")]
    Stop,
    /// For the interposer: report the server's socket, and become the server if there is none
    #[command(hide = true)]
    Connect,
}

fn address(common: &Common) -> Result<Address, server::Error> {
    Address::of(&common.settings.store_identity())
}

fn start(common: &Common, address: &Address) -> Result<(), server::Error> {
    let variables = [variables_without_interposer(), common.settings.store_variables()].concat();
    server::start(address, &variables)
}

/// Where `build` finds the server. In a shell that `env` has set up, the server is started first.
pub fn address_for_build(common: &Common) -> Option<Address> {
    let address = address(common).ok()?;
    let is_under_env = path_variable(wire::PROGRAM_VARIABLE).is_some()
        && path_variable(wire::SOCKET_VARIABLE).is_none()
        && !is_disabled();
    if is_under_env && server::status(&address).ok()?.is_none() {
        start(common, &address).ok()?;
    }
    Some(address)
}

impl Server {
    pub fn run(self, common: &Common) -> Result<Exit, Failure> {
        // The server itself hands the warning to its programs.
        let common = if matches!(self, Self::Connect) { common } else { common.after_warning() };
        match self {
            Self::Status => print_status(common, &address(common)?)?,
            Self::Start => {
                let address = address(common)?;
                start(common, &address)?;
                print_status(common, &address)?
            }
            Self::Stop => match server::stop(&address(common)?)? {
                pid if common.json => {
                    print::json([json!({ "stopped": pid.is_some(), "pid": pid })])
                }
                Some(pid) => print::line(format!("stopped the server (process {pid})")),
                None => print::line("no server is running"),
            },
            Self::Connect => connect(common)?,
        }
        Ok(Exit::Done)
    }
}

fn print_status(common: &Common, address: &Address) -> Result<(), Failure> {
    let status = server::status(address)?;
    let socket = address.socket.to_string_lossy();
    match status {
        _ if common.json => {
            let pid = status.as_ref().map(|status| status.pid);
            let counts = status.map(|status| status.counts).unwrap_or_default();
            print::json([
                json!({ "running": pid.is_some(), "pid": pid, "socket": socket }),
                json!(counts),
            ]);
        }
        Some(Status { pid, counts: ServerCounts { calls, builds } }) => {
            let Counts { compiled, hits, errors, crashes, bypassed, .. } = calls;
            print::line(format!("the server is running as process {pid}, on {socket}"));
            let [hits, crashes] = [counted(hits, "hit"), counted(crashes, "crash")];
            print::line(format!(
                "{compiled} compiled, {hits}, {errors} rejected, {crashes}, {bypassed} bypassed; used by {}",
                counted(builds, "build")
            ));
        }
        None => print::line("no server is running"),
    }
    Ok(())
}

fn connect(common: &Common) -> Result<(), Failure> {
    let announcement = server::detach().map_err(Failure::environment)?;
    let found = address(common).and_then(|it| Ok((server::bind_unless_running(&it)?, it)));
    announcement.send(found.as_ref().map(|(_, address)| address).map_err(|error| error as _));
    let Some(bound) = found?.0 else { return Ok(()) };
    common.start_debug_log();
    let mut store = common.optional_store(|warning| tracing::debug!("{warning}"))?;
    store.serve_many_commands();
    let store = Arc::new(store);
    let max_idle =
        path_variable("COMGR_SANDBOX_IDLE_TIMEOUT").and_then(|it| seconds(it.to_str()?).ok());
    let pool = EnginePool::new(store.clone(), available_cores());
    // The server has no stderr, so the programs print these.
    let (problem, watched) = (common.settings_warning(), store.clone());
    let trouble = move || problem.clone().or_else(|| watched.tiers().remote()?.trouble());
    bound.serve(
        pool,
        max_idle.unwrap_or(DEFAULT_MAX_IDLE),
        call_messages::with_trouble(call_messages::describer(common.clone(), false), trouble),
    );
    store.finish_sending();
    Ok(())
}
