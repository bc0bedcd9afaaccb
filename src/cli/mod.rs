//! The command line: a file for each command, which parses, calls the library and prints.

mod build;
mod cache;
mod call_flags;
mod call_messages;
mod capture;
mod clang_flags;
mod common;
mod compare;
mod compile_flags;
mod config;
mod crashes;
mod describe;
mod doctor;
mod env;
mod failure;
mod interruption;
mod jobs;
mod manual;
mod minimize;
mod miopen_flags;
mod prewarm;
mod print;
mod progress;
mod project;
mod run;
mod server;
mod settings;
mod show;
mod triage;
mod why;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use common::Common;
use failure::{Exit, Failure};

/// Compile AMD GPU kernels through comgr in a sandbox, and remember every result.
#[derive(Parser)]
#[command(name = "comgr-sandbox", version, args_override_self = true)]
#[command(
    after_help = "Examples:\n  comgr-sandbox run -- python train.py\n  comgr-sandbox build gemm.hip --arch gfx90a"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Common options")]
    flags: settings::Flags,
    /// Print one JSON object per line
    #[arg(long, global = true, help_heading = "Common options")]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    Build(build::Build),
    Compare(compare::Compare),
    Show(show::Show),
    Crashes(crashes::Crashes),
    Minimize(minimize::Minimize),
    Capture(capture::Capture),
    Prewarm(prewarm::Prewarm),
    Run(run::Run),
    Env(env::Env),
    #[command(subcommand)]
    Server(server::Server),
    Jobs(jobs::Jobs),
    Why(why::Why),
    Triage(triage::Triage),
    Doctor(doctor::Doctor),
    #[command(subcommand)]
    Cache(cache::Cache),
    Config(config::Config),
    Completions(manual::Completions),
    Man(manual::Man),
}

impl Command {
    /// A mistake in a site's file must not stop a user's job, leave it unprotected, or stop a diagnosis.
    fn tolerates_bad_settings(&self) -> bool {
        matches!(
            self,
            Self::Run(_)
                | Self::Env(_)
                | Self::Server(_)
                | Self::Doctor(_)
                | Self::Completions(_)
                | Self::Man(_)
        )
    }
}

/// Runs `comgr-sandbox` with this process's arguments. Call it before starting any thread: the
/// sandbox re-executes the current program, and in that process this call becomes the fork server.
pub fn main() -> ExitCode {
    crate::sandbox::serve_if_asked();
    crate::capture::serve_if_asked();
    crate::intercept::witness_if_asked();
    crate::minimize::test_if_asked();
    crate::util::process::reset_signals();
    let mut cli = Cli::command();
    let arguments = clang_flags::move_behind_separator(std::env::args_os().collect(), &cli);
    let parsed = cli.try_get_matches_from_mut(arguments).and_then(|mut matches| {
        Cli::from_arg_matches_mut(&mut matches).map_err(|error| error.format(&mut cli))
    });
    let Cli { command, mut flags, json } = match parsed {
        Ok(cli) => cli,
        Err(error)
            if matches!(error.kind(), ErrorKind::InvalidValue | ErrorKind::ValueValidation) =>
        {
            // Like any other bad input, a bad value gets one line.
            let text = error.to_string();
            let cause = text.lines().take_while(|line| !line.is_empty()).map(str::trim);
            print::stderr_line(cause.collect::<Vec<_>>().join(" "));
            return ExitCode::from(Exit::Usage as u8);
        }
        Err(error) => error.exit(),
    };
    flags.share_find_db = matches!(&command, Command::Run(run) if run.share_find_db);
    let common = Common { settings: settings::Settings::resolve(&flags), json };
    if let Some(problem) = &common.settings.problem
        && (problem.is_in_flags || !command.tolerates_bad_settings())
    {
        return ExitCode::from(Failure::usage(&problem.message).report() as u8);
    }
    if !matches!(command, Command::Server(server::Server::Connect)) {
        common.start_debug_log();
        crate::sandbox::sweep();
    }
    let done = match command {
        Command::Build(build) => build.run(&common),
        Command::Compare(compare) => compare.run(&common),
        Command::Show(show) => show.run(&common),
        Command::Crashes(crashes) => crashes.run(&common),
        Command::Minimize(minimize) => minimize.run(&common),
        Command::Capture(capture) => capture.run(&common),
        Command::Prewarm(prewarm) => prewarm.run(&common),
        Command::Run(run) => run.run(&common),
        Command::Env(env) => env.run(common.after_warning()),
        Command::Server(server) => server.run(&common),
        Command::Jobs(jobs) => jobs.run(&common),
        Command::Why(why) => why.run(&common),
        Command::Triage(triage) => triage.run(&common),
        Command::Doctor(doctor) => doctor.run(common.after_warning()),
        Command::Cache(cache) => cache.run(&common),
        Command::Config(config) => config.run(&common),
        Command::Completions(completions) => completions.run(Cli::command()),
        Command::Man(man) => man.run(Cli::command()),
    };
    let exit: Exit = done.unwrap_or_else(|failure| failure.report());
    let lost = print::lost_output()
        .map(|error| Failure::usage(format!("cannot write to stdout: {error}")).report());
    ExitCode::from(exit.max(lost.unwrap_or(exit)) as u8)
}
