//! Flags, variables and the two files of settings; and a store that a group shares.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Comgr, PROGRAM, Project, Ran};

const USER_FILE: &str = "config/comgr-sandbox/config.toml";

fn configured(project: &Project, mut command: Command) -> Ran {
    Ran::of(command.env("XDG_CONFIG_HOME", project.path("config")).env("USER", "me"))
}

fn run(project: &Project, line: &str) -> Ran {
    configured(project, project.with_miopen(line))
}

#[test]
fn a_flag_wins_over_a_variable_the_users_file_and_the_sites() {
    let Some(project) = Project::any() else { return };
    project.write(
        "etc/comgr-sandbox.toml",
        "max-size = '1G'\ntimeout = 1\nmemory = '1G'\nremote = '/site'\n",
    );
    project.write(USER_FILE, "\u{feff}# mine\r\nmax_size = '2G'\r\ntimeout = 2\r\nmemory = '2G'\r\nread-store = ['$USER/a']\r\n");
    let script = "mount --bind etc /etc && COMGR_SANDBOX_MAX_SIZE=3G COMGR_SANDBOX_TIMEOUT=3 $0 config --json --max-size 4G";
    let Some(command) = project.mounting(script) else { return };
    let rows = configured(&project, command).exits(0).rows();
    let of = |name| {
        rows.iter()
            .find(|row| row["setting"] == name)
            .map(|row| (row["value"].clone(), row["origin"].clone()))
    };
    let own = |line| format!("{}:{line}", project.absolute(USER_FILE));
    for (name, value, origin) in [
        ("max-size", json!("4 GiB"), "--max-size".into()),
        ("timeout", json!("3"), "COMGR_SANDBOX_TIMEOUT".into()),
        ("memory", json!("2 GiB"), own(4)),
        ("read-store", json!([project.absolute("config/comgr-sandbox/me/a")]), own(5)),
        ("remote", json!("/site"), "/etc/comgr-sandbox.toml:4".into()),
        ("sign-key", Value::Null, "default".into()),
    ] {
        assert_eq!(of(name), Some((value, json!(origin))), "{name}");
    }
}

#[test]
fn a_bad_setting_is_an_error_that_names_its_line() {
    let Some(project) = Project::any() else { return };
    for (text, words) in [
        ("timeout = 5\n\nremot = 'x'\n", "config.toml:3: unknown setting `remot`"),
        ("[remote]\nurl = 'x'\n", "config.toml:1: remote: expected one value"),
        ("\nremote = s3://bucket\n", "config.toml:2: "),
        ("max-size = 'big'", "config.toml:1: max-size: invalid value 'big'"),
        ("max-size = '1G'\nmax_size = '2G'", "config.toml:2: `max-size` is set twice"),
        ("trust = []", "at least one key"),
        ("read-store = '$SCRATCH/x'", "may use only $HOME"),
    ] {
        project.write(USER_FILE, text);
        run(&project, "cache stats").refuses(2, words);
    }
}

/// The setting at fault might have been `trust`.
#[test]
fn under_run_a_bad_file_draws_a_warning_and_turns_the_remote_off() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.kernel("k.hip", "#define VALUE 111111");
    let client = format!("{} 1 k.hip --offload-arch=gfx90a", project.hiprtc_client());
    project.write(USER_FILE, "remote = 'team'\ntrusts = 'x'\n");
    run(&project, &format!("run -- {client}")).exits(0).says("config.toml:2: unknown setting");
    assert!(!project.path("config/comgr-sandbox/team").exists());
    run(&project, "env --interposer-dir lib").exits(0).says("unknown setting").prints("LD_AUDIT");
    project.write(USER_FILE, "read-store = '/x/${SLURM_JOB_ID:-login}'");
    run(&project, "config").exits(0).prints("/x/login");
    project.write(USER_FILE, "remote = 'team'\n");
    run(&project, &format!("run --store other -- {client}")).exits(0);
    assert!(project.path("config/comgr-sandbox/team").exists());
}

#[test]
fn a_url_as_a_store_points_to_remote() {
    let Some(project) = Project::any() else { return };
    for line in [
        "cache stats --store s3://bucket/x",
        "jobs --read-store https://host/x",
        "run --store http://h -- true",
    ] {
        project.run(line).refuses(2, "give a URL as --remote");
    }
    Ran::of(project.with_miopen("jobs").env("COMGR_SANDBOX_READ_STORE", "s3://b/x"))
        .refuses(2, "--remote");
    assert_eq!(fs::read_dir(project.path("")).unwrap().count(), 0);
}

#[test]
fn a_groups_store_follows_the_setgid_bit_and_the_umask() {
    let Some(project) = Project::with(Comgr::V2_8) else { return };
    if !rustix::process::geteuid().is_root() {
        return crate::support::comgr::skip("right to become another user");
    }
    (0..3).for_each(|it| {
        project.kernel(&format!("team/k{it}.hip"), &format!("#define VALUE 11111{it}"))
    });
    let client = project.hiprtc_client();
    let script = format!(
        "install {PROGRAM} program && chgrp 54399 team && chmod 2775 team && chmod 1777 $TMPDIR"
    );
    Ran::of(&mut project.program(&["sh", "-c", &script])).exits(0);
    let as_member = |user: u32, umask: &str, store: &str, files: &str| {
        let script = format!(
            "umask {umask}; cd team; exec setpriv --reuid {user} --regid {user} --groups 54399 \
             ../program run --json --share-find-db --store {store} -- {client} 1 {files} --offload-arch=gfx90a"
        );
        let ran =
            Ran::of(project.program(&["sh", "-c", &script]).env("HOME", project.path(""))).exits(0);
        assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
        ran
    };
    as_member(54321, "002", "store", "k0.hip k1.hip").counts(4, 0);
    as_member(54322, "002", "store", "k0.hip k1.hip k2.hip").counts(2, 4);
    as_member(54321, "002", "store", "k2.hip").counts(0, 2);
    assert_eq!(crate::remote::counters(&project, "team/store"), [6, 0, 0, 6, 0]);
    as_member(54321, "022", "own", "k2.hip");
    let mode = |name| project.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        ["team/store", "team/store/store.sqlite", "team/own"].map(mode),
        [0o770, 0o664, 0o700]
    );
}
