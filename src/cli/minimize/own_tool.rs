//! Chooses between comgr and the user's own clang, llc or opt, for a command of that tool.

use std::path::Path;

use super::subject::Finder;
use crate::build::{Source, SourceKind};
use crate::cli::failure::Failure;
use crate::cli::print;
use crate::job::{CrashKind, Outcome, Stage, Target};
use crate::minimize::inputs::{Failed, ForComgr, Invocation, Logged, failure_of, run_lines};
use crate::minimize::{Error, Program, Subject, Tool};
use crate::util::Text;

/// clang has no such options, or they mean something else to it.
const NOT_CLANGS: [&str; 5] = ["mtriple", "march=amdg", "mattr", "filetype", "passes"];
const TRIPLE: &str = "amdgcn-amd-amdhsa";

/// What became of a command that was read from a file.
enum Tried {
    Fails(Subject),
    /// What to say if no other command fails.
    Not(Result<Subject, Failure>),
}

impl Finder<'_> {
    pub(super) fn of_command(&self) -> Result<Subject, Failure> {
        let (flags, words) = (&self.command.compile, self.command.compile.clang_options());
        if words.first().is_none_or(|word| word.starts_with('-')) {
            return Err(Failure::usage(
                "name a job, a file or a log, or give the command that fails after `--`",
            ));
        }
        if flags.with_clang_options(Vec::new()).are_given() {
            return Err(Failure::usage(
                "a command has its flags already; give flags only with a FILE",
            ));
        }
        self.preferring_comgr(failure_of(&words, &self.here, &self.trial)?)
    }

    /// comgr compiles neither C nor plain C++.
    pub(super) fn of_c(&self, path: &Path) -> Result<Subject, Failure> {
        let clang = self.installed(Tool::Clang, self.comgr_major()).or_else(|| newest(Tool::Clang));
        let clang = clang.ok_or(Failure::environment(
            "comgr does not compile C, and no clang is installed; --test reduces with any compiler",
        ))?;
        let options = self.command.compile.clang_options();
        let mut words = vec![clang.path.to_string_lossy().into_owned(), "-c".into()];
        if !options.iter().any(|word| word.trim_start_matches('-').starts_with("target")) {
            let target = self.command.compile.named_targets().first().cloned();
            let processor = format!("-mcpu={}", target.unwrap_or_else(Target::fallback));
            words.extend([format!("--target={TRIPLE}"), "-nogpulib".into(), processor]);
        } else {
            words.extend(
                self.command.compile.named_targets().first().map(|it| format!("-mcpu={it}")),
            );
        }
        words.extend(options.into_iter().chain([path.to_string_lossy().into()]));
        self.preferring_comgr(failure_of(&words, &self.here, &self.trial)?)
    }

    /// With the options of llc or opt, or else with those of its `RUN:` lines, or else with clang's.
    pub(super) fn of_ir(&self, path: &Path) -> Result<Subject, Failure> {
        let options = self.command.compile.clang_options();
        let named = |word: &String, start: &str| {
            word.starts_with('-') && word.trim_start_matches('-').starts_with(start)
        };
        let is_clangs = !options.iter().any(|word| NOT_CLANGS.iter().any(|it| named(word, it)));
        let mut rejected = None;
        if options.is_empty() {
            let source = Source::read(path, Some(SourceKind::Ir))?;
            let commands = run_lines(&String::from_utf8_lossy(&source.bytes), path, &self.here);
            for command in &commands {
                match self.try_command(path, self.with_target(command.clone()))? {
                    Tried::Fails(subject) => return Ok(subject),
                    Tried::Not(Ok(subject)) if matches!(subject.outcome(), Outcome::Error(_)) => {
                        rejected.get_or_insert(subject);
                    }
                    Tried::Not(_) => {}
                }
            }
            if !commands.is_empty() {
                print::note("no RUN line crashes, so the file is compiled as `build` would");
            }
        }
        if is_clangs {
            match self.of_file(path, &self.command.compile, None)? {
                Err(Error::UnknownOption) => {}
                Ok(subject) if !self.is_bug(&subject) => return Ok(rejected.unwrap_or(subject)),
                compiled => return Ok(compiled?),
            }
        }
        let tool =
            if options.iter().any(|word| named(word, "passes")) { Tool::Opt } else { Tool::Llc };
        let command = Invocation {
            source: path.into(),
            ..Invocation::of_tool(tool, &options, &self.here, |_| false)
        };
        match self.try_command(path, self.with_target(command))? {
            Tried::Fails(subject) => Ok(subject),
            Tried::Not(ending) => ending,
        }
    }

    /// With `--arch` as its processor, and with AMDGPU's triple if only a processor is named.
    fn with_target(&self, mut command: Invocation) -> Invocation {
        let target = self.command.compile.named_targets().first();
        command.flags.extend(target.map(|it| vec![format!("-mcpu={}", it.processor)]));
        let is_gpu = command.value("-mcpu").is_some_and(|it| it.starts_with("gfx"));
        if is_gpu && command.value("-mtriple").or(command.value("-march")).is_none() {
            command.flags.push(vec![format!("-mtriple={TRIPLE}")]);
        }
        command
    }

    /// The source beside a script is self-contained, so any comgr can try it.
    pub(super) fn of_script(&self, path: &Path, script: Invocation) -> Result<Subject, Failure> {
        match self.with_comgr_alone(path, &script) {
            Tried::Fails(subject) => Ok(subject),
            Tried::Not(ending) => self.with_installed(&script, script.major)?.map_or(ending, Ok),
        }
    }

    pub(super) fn of_log(&self, path: &Path, crashes: Vec<Logged>) -> Result<Subject, Failure> {
        let mut first_ending = None;
        for crash in crashes {
            let tried = match crash {
                Logged::Tool(command) => self.try_command(path, command)?,
                Logged::Driver { source, options, major, advice } => {
                    let flags = self.command.compile.with_defaults(&options, None);
                    match self.of_file(self.shown(&source), &flags, major) {
                        Ok(Ok(subject)) if self.is_bug(&subject) => Tried::Fails(subject),
                        _ => Tried::Not(Err(Failure::usage(format!(
                            "{} has no `clang -cc1` line, and comgr does not crash on {}. {advice}",
                            Text::from(path),
                            Text::from(&source)
                        )))),
                    }
                }
            };
            match tried {
                Tried::Fails(subject) => return Ok(subject),
                Tried::Not(ending) => _ = first_ending.get_or_insert(ending),
            }
        }
        first_ending.unwrap_or(Err(Error::NoBug.into()))
    }

    /// Relative, if it is below the current directory.
    fn shown<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(&self.here).unwrap_or(path)
    }

    /// Only a program that is installed is run, and never the one that the file names.
    fn try_command(&self, file: &Path, command: Invocation) -> Result<Tried, Failure> {
        let major = command.major.or_else(|| self.comgr_major());
        if let Some(subject) = self.with_installed(&command, major)? {
            return Ok(self.tried(Ok(subject)));
        }
        let tried = self.with_comgr_alone(file, &command);
        if !matches!(tried, Tried::Not(Err(_))) {
            return Ok(tried);
        }
        let other = newest(command.tool).filter(|it| Some(it.major()) != major);
        let failed = other.map(|it| self.trial.failure(command, it, None)).transpose()?.flatten();
        let subject = failed.map(|failed| Subject::Command(failed.into()));
        Ok(subject.filter(|it| self.is_bug(it)).map_or(tried, Tried::Fails))
    }

    fn tried(&self, ending: Result<Subject, Failure>) -> Tried {
        match ending {
            Ok(subject) if self.is_bug(&subject) => Tried::Fails(subject),
            ending => Tried::Not(ending),
        }
    }

    fn with_installed(
        &self,
        command: &Invocation,
        major: Option<u32>,
    ) -> Result<Option<Subject>, Failure> {
        let Some(program) = self.installed(command.tool, major) else { return Ok(None) };
        let failed = self.trial.failure(command.clone(), program, None)?;
        failed.map(|failed| self.preferring_comgr(failed)).transpose()
    }

    fn with_comgr_alone(&self, file: &Path, command: &Invocation) -> Tried {
        let compile = || {
            let translated = ForComgr::of(command, false).map_err(|problem| {
                let (file, tool) = (Text::from(file), command.tool);
                Failure::usage(format!(
                    "{file} {problem}, and no {tool} that is installed fails on it; --test reduces with any program"
                ))
            })?;
            let engine = self.announced_engine(command.major)?;
            let other = command.major.filter(|it| *it != engine.toolchain().compiler.clang.major);
            let path = command.dir.join(&command.source);
            let path = self.shown(&path);
            let source = Source::read(path, SourceKind::named(command.language.as_bytes()))?;
            // The user's options are those of the command, unless it is clang's.
            let flags = match command.tool {
                Tool::Clang => self.command.compile.clone(),
                _ => self.command.compile.with_clang_options(Vec::new()),
            };
            let record = self.as_command(&engine, &source, &translated, &flags)?;
            let subject = Subject::of_job(engine, &record, None)?;
            let Some(major) = other else { return Ok(subject) };
            let problem =
                format!("{} is of LLVM {major}, and this comgr has another", Text::from(file));
            if !self.is_bug(&subject) {
                return Err(Failure::usage(format!(
                    "{problem}, which does not crash; install {} {major}, or name a clang with --clang",
                    command.tool
                )));
            }
            print::warning(problem);
            Ok(subject)
        };
        self.tried(compile())
    }

    /// An error counts only after the front end, and LLVM exits over an option that it does not know.
    fn is_bug(&self, subject: &Subject) -> bool {
        match subject.outcome() {
            outcome if self.trial.pattern.is_some() => {
                self.trial.has_failed(outcome, &subject.log().unwrap_or_default())
            }
            Outcome::Crashed(crash) => !matches!(crash.kind, CrashKind::Exit(_)),
            Outcome::Error(stage) => *stage == Stage::Codegen,
            Outcome::Ok => false,
        }
    }

    /// A comgr of the same LLVM tests candidates faster, and its crash and its result are stored.
    fn preferring_comgr(&self, failed: Failed) -> Result<Subject, Failure> {
        let major = failed.program().major();
        let through_comgr = || {
            let translated =
                ForComgr::of(&failed.invocation, true).ok().filter(|_| failed.is_for_hsa())?;
            let (engine, note) = self
                .engine(Some(major))
                .ok()
                .filter(|(it, _)| it.toolchain().compiler.clang.major == major)?;
            let kind = SourceKind::named(failed.invocation.language.as_bytes())?;
            let path = &*failed.invocation.source;
            let source = Source { path: path.into(), kind, bytes: failed.text.as_bytes().into() };
            let flags = self.command.compile.with_clang_options(Vec::new());
            let record = self.as_command(&engine, &source, &translated, &flags).ok()?;
            let log = engine.store().whole_log(&record).ok()?;
            failed.is_shown_by(&self.trial, &record.outcome, &log).then_some((engine, note, record))
        };
        Ok(match through_comgr() {
            Some((engine, note, record)) => {
                note.into_iter().for_each(print::note);
                Subject::of_job(engine, &record, Some(failed))?
            }
            None => {
                let program = failed.program();
                print::note(format!(
                    "using {} ({})",
                    Text::from(&program.path),
                    Text::from(&*program.version)
                ));
                Subject::Command(failed.into())
            }
        })
    }

    fn comgr_major(&self) -> Option<u32> {
        self.engine(None).ok().map(|(engine, _)| engine.toolchain().compiler.clang.major)
    }

    /// The one that `--clang` names comes first.
    fn installed(&self, tool: Tool, major: Option<u32>) -> Option<Program> {
        let major = major?;
        let named = self.command.clang.as_deref().filter(|_| tool == Tool::Clang);
        let named = named.and_then(|name| Program::at(&which::which(name).ok()?));
        let installed = || Program::newer_than(major.saturating_sub(1), &tool.to_string());
        named
            .filter(|it| it.major() == major)
            .or_else(|| installed().into_iter().find(|it| it.major() == major))
    }
}

fn newest(tool: Tool) -> Option<Program> {
    Program::newer_than(0, &tool.to_string()).pop()
}
