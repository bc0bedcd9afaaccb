//! Sixteen writers under random kills, while the server is stopped, restarted and its objects altered.
//! `scripts/soak` runs it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::find_db::{FIND, script};
use crate::remote_trust::keygen;
use crate::support::elf::stores;
use crate::support::processes::{send, spawn, wait_for};
use crate::support::servers::Server;
use crate::support::{Project, Ran, Random};

const WRITERS: u8 = 16;
const LENGTH: Duration = Duration::from_secs(150);
const VARIANTS: usize = 40;

struct Soak<'a> {
    project: &'a Project,
    /// Names the server, and holds its credentials.
    variables: Vec<(String, String)>,
    signing: String,
    counts: Mutex<BTreeMap<&'static str, usize>>,
}

/// A problem's line follows from its number, so a reader can tell any that was mangled.
fn find_line(number: usize) -> String {
    format!("problem-{number}=Solver{number}:0.{number},{number},algorithm")
}

impl Soak<'_> {
    fn count(&self, what: &'static str, count: usize) {
        *self.counts.lock().unwrap().entry(what).or_default() += count;
    }

    /// A command that does not end within a minute fails the soak. `None` if it was killed.
    fn run(&self, command: &mut Command, random: &mut Random) -> Option<Ran> {
        let mut child = spawn(command.envs(self.variables.clone()).process_group(0));
        if random.below(4) == 0 {
            std::thread::sleep(Duration::from_millis(random.below(1_500) as u64));
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        }
        let status = wait_for("a writer to end", || child.try_wait().unwrap());
        let ran = Ran::from(child.wait_with_output().unwrap());
        self.count(if status.code().is_some() { "commands" } else { "commands killed" }, 1);
        assert!(ran.stderr.matches("warning").count() <= 1, "{}", ran.stderr);
        self.count("warnings", ran.stderr.matches("warning").count());
        status.code().map(|_| ran.exits(0))
    }

    fn build(&self, dir: &str, options: &str, random: &mut Random) {
        let _ = fs::remove_dir_all(self.project.path(dir).join("out"));
        let base = 100_000 * (1 + random.below(2) as u32);
        self.project.write(format!("{dir}/base.h"), format!("#define BASE {base}\n"));
        let own = [(); 3].map(|()| random.below(VARIANTS) as u32);
        let files = BTreeMap::from(own.map(|own| (format!("k{own}.hip"), base + own)));
        for (file, value) in &files {
            let preamble = format!("#include \"base.h\"\n#define VALUE (BASE + {})", value - base);
            self.project.kernel(&format!("{dir}/{file}"), &preamble);
        }
        let line = format!(
            "build -nogpuinc --arch gfx90a --json -o out/ -DUNUSED={} {options}",
            random.below(3)
        );
        let mut command = self.project.with_miopen(&line);
        let ran = self.run(command.args(files.keys()).current_dir(self.project.path(dir)), random);
        for (file, value) in &files {
            match fs::read(self.project.path(dir).join("out").join(file).with_extension("hsaco")) {
                Ok(object) => assert!(stores(&object, *value), "{dir}/{file}"),
                Err(error) => assert!(ran.is_none(), "{dir}/{file}: {error}"),
            }
        }
        for row in ran.iter().flat_map(Ran::rows) {
            self.count(if row["cached"] == true { "hits" } else { "compiled" }, 1);
        }
    }

    fn find(&self, options: &str, random: &mut Random) {
        let line = find_line(random.below(200));
        let text = format!(
            "touch {FIND}; cat {FIND}; echo {line} >> {FIND}; printf {} >> {FIND}",
            &line[..20]
        );
        let Some(ran) = self.run(&mut script(self.project, options, &text), random) else { return };
        for line in ran.stdout.lines() {
            let number =
                line.strip_prefix("problem-").and_then(|it| it.split('=').next()?.parse().ok());
            assert_eq!(number.map(find_line).as_deref(), Some(line));
            self.count("find results read", 1);
        }
    }

    fn write(&self, writer: u8) {
        let (mut random, started) = (Random::new(writer), Instant::now());
        let dir = format!("writer-{writer}");
        let store = self.project.absolute(&format!("{dir}/store"));
        let options = format!(
            "--store {store} {}",
            if writer.is_multiple_of(2) { &self.signing } else { "" }
        );
        while started.elapsed() < LENGTH {
            // A new machine, which knows only its comgr.
            if random.below(2) == 0 {
                let _ = fs::remove_dir_all(&store);
                self.project
                    .write(format!("{dir}/store/store.sqlite"), self.project.read("empty.sqlite"));
            }
            self.build(&dir, &options, &mut random);
            self.find(&options, &mut random);
        }
    }

    fn disturb(&self, server: &mut Server, random: &mut Random) {
        std::thread::sleep(Duration::from_secs(8));
        let names = server.names();
        for _ in 0..names.len() / 10 {
            let name = random.pick(&names);
            let (Some(mut bytes), Some(other)) =
                (server.read(&name), server.read(&random.pick(&names)))
            else {
                continue;
            };
            let at = random.below(bytes.len().max(1));
            match random.below(3) {
                0 => bytes.truncate(at),
                1 => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1),
                _ => bytes = other,
            }
            server.write(&name, &bytes);
            self.count("objects altered", 1);
        }
        if random.below(2) == 0 {
            send(server.pid(), Signal::STOP);
            std::thread::sleep(Duration::from_secs(4));
            send(server.pid(), Signal::CONT);
            self.count("server suspended", 1);
        } else {
            server.stop();
            std::thread::sleep(Duration::from_secs(2));
            server.start();
            self.count("server restarted", 1);
        }
    }
}

#[test]
#[ignore = "a soak; scripts/soak runs it"]
fn soak_of_a_remote() {
    for start in [(|| Server::nginx("")) as fn() -> _, Server::own_s3] {
        let Some(mut server) = start() else { return };
        let Some(project) = Project::any() else { return };
        fs::copy(project.store().join("store.sqlite"), project.path("empty.sqlite")).unwrap();
        let signing = format!(
            "--sign-key {} --trust {}",
            project.absolute("ci.key"),
            keygen(&project, "ci.key")
        );
        let mut served = Command::new("true");
        let variables = server.serve(&mut served).get_envs();
        let variables = variables.map(|(name, value)| {
            (name.display().to_string(), value.unwrap().display().to_string())
        });
        let soak = &Soak {
            project: &project,
            variables: variables.collect(),
            signing,
            counts: Mutex::default(),
        };
        std::thread::scope(|scope| {
            let writers =
                Vec::from_iter((0..WRITERS).map(|writer| scope.spawn(move || soak.write(writer))));
            let mut random = Random::new(WRITERS);
            while !writers.iter().all(|writer| writer.is_finished()) {
                soak.disturb(&mut server, &mut random);
            }
        });
        let counts = soak.counts.lock().unwrap();
        println!("{}: {counts:?}", server.url().split(':').next().unwrap());
        let expected = [
            "hits",
            "commands killed",
            "find results read",
            "objects altered",
            "server restarted",
            "warnings",
        ];
        assert!(expected.iter().all(|what| counts.get(what) > Some(&0)));
    }
}
