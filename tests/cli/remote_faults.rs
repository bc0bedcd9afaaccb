//! A remote that is dead, slow, full or wrong harms no job, and credentials stay secret.

use std::fs;
use std::process::Command;
use std::time::Duration;

use bstr::ByteSlice;

use crate::remote::{build, counters};
use crate::support::elf::stores;
use crate::support::servers::{ACCESS_KEY, Proxy, SECRET_KEY, Server, free_port};
use crate::support::{Comgr, PROGRAM, Project, Ran, installed_program};

const FILES: &str = "k0.hip k1.hip k2.hip";

fn with_kernels(project: Project) -> Project {
    (0..3)
        .for_each(|it| project.kernel(&format!("k{it}.hip"), &format!("#define VALUE 11111{it}")));
    project
}

/// Builds three kernels in a new store, and checks that there was one warning, with these words.
#[track_caller]
fn warns_once(project: &Project, url: &str, words: &str, prepare: impl Fn(&mut Command)) {
    let store = tempfile::tempdir_in(project.path("")).unwrap();
    let store = store.path().to_str().unwrap();
    let mut command = project.with_miopen(&format!(
        "build {FILES} -nogpuinc --arch gfx90a --json -o all/ --store {store}"
    ));
    prepare(&mut command);
    let ran = Ran::of(command.args(["--remote", url]))
        .exits(0)
        .says(words)
        .says("warning: the remote store");
    assert_eq!(ran.stderr.lines().count(), 1, "{}", ran.stderr);
    assert!((0..3).all(|it| stores(&project.read(format!("all/k{it}.hsaco")), 111110 + it)));
    let [.., misses, errors] = counters(project, store);
    assert!(misses == 3 && errors > 0, "{words}: {misses} misses, {errors} errors");
}

#[test]
fn each_fault_of_a_server_draws_one_warning() {
    let directives = r#"
        location /full { if ($request_method = PUT) { return 507; } }
        location /small { client_max_body_size 1; }
        location /broken { return 500; }
        location /portal { return 200 "<html>Please log in</html>"; }
        location /moved { return 302 http://127.0.0.1:$PORT/kernels; }
        location /hangs-up { return 444; }"#;
    let (Some(project), Some(server)) =
        (Project::any().map(with_kernels), Server::nginx(directives))
    else {
        return;
    };
    let at = |path| server.url().replace("kernels", path);
    let never = Proxy::to(&server, Duration::from_secs(600));
    project.write("file", "");
    for (url, words) in [
        (at("full"), "cannot be written, so results stay here: PUT was answered with 507"),
        (at("small"), "413"),
        (at("broken"), "cannot be read, so jobs are compiled here: GET was answered with 500"),
        (at("portal"), "damaged or altered"),
        (at("moved"), "302"),
        (at("hangs-up"), "cannot be read"),
        (server.url_at(free_port()), "refused"),
        (server.url_at(never.port), "too slow"),
        ("file/kernels".into(), "Not a directory"),
    ] {
        warns_once(&project, &url, words, |_| ());
    }
}

#[test]
fn a_program_under_run_or_env_goes_on_and_is_warned_once() {
    let Some(project) = Project::with(Comgr::V2_4).map(with_kernels) else { return };
    let client = format!("{} 1 {FILES} --offload-arch=gfx90a", project.hiprtc_client());
    let dead = format!("--remote http://127.0.0.1:{}", free_port());
    let under_env = format!(
        "eval \"$({PROGRAM} env {dead} --store b)\" && {client}; status=$?; {PROGRAM} server stop; exit $status"
    );
    for ran in [
        project.under_run(&dead, &client),
        Ran::of(&mut project.program(&["sh", "-c", &under_env])),
    ] {
        let ran = ran.exits(0);
        assert_eq!(ran.stderr.matches("warning: the remote store").count(), 1, "{}", ran.stderr);
    }
}

#[test]
fn https_and_passwords_work_and_no_password_is_shown_or_stored() {
    const PASSWORD: &str = "pa55/w0rd";
    let (Some(project), Some(openssl)) =
        (Project::any().map(with_kernels), installed_program("openssl"))
    else {
        return;
    };
    let line = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.pem -subj /CN=test \
                -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    Ran::of(project.program(&[openssl.to_str().unwrap()]).args(line.split_whitespace())).exits(0);
    project.write("users", format!("me:{{PLAIN}}{PASSWORD}\n"));
    let dir = project.absolute("");
    let directives = format!(
        r#"listen 127.0.0.1:$PORT ssl; ssl_certificate {dir}/tls.pem; ssl_certificate_key {dir}/tls.key;
           location /kernels {{ auth_basic team; auth_basic_user_file {dir}/users; }}
           location /token {{ if ($http_authorization != "Bearer {PASSWORD}") {{ return 403; }} }}"#
    );
    let Some(server) = Server::nginx(&directives) else { return };
    let url = |login: &str, path: &str| format!("https://{login}127.0.0.1:{}/{path}", server.port);
    let certified =
        |command: &mut Command| _ = command.env("SSL_CERT_FILE", project.path("tls.pem"));
    warns_once(&project, &url("me:pa55%2Fw0rd@", "kernels"), "certificate", |_| ());
    warns_once(&project, &url("me:wrong@", "kernels"), "401", certified);
    warns_once(&project, &url("", "token"), "403", certified);

    let mut said = String::new();
    for (name, url) in [("basic", url("me:pa55%2Fw0rd@", "kernels")), ("token", url("", "token"))] {
        let mut run = |line: &str| {
            let mut command = project.with_miopen(&format!("{line} --debug-log kept/log"));
            certified(
                command
                    .env("COMGR_SANDBOX_REMOTE", &url)
                    .env("COMGR_SANDBOX_REMOTE_TOKEN", PASSWORD),
            );
            let ran = Ran::of(&mut command).exits(0);
            said.extend([&*ran.stdout, &ran.stderr]);
            ran
        };
        fs::create_dir_all(project.path("kept")).unwrap();
        for cached in [false, true] {
            let line =
                format!("build k0.hip -nogpuinc --arch gfx90a --json --store kept/{name}-{cached}");
            assert_eq!(run(&line).row()["cached"], cached);
        }
        for line in ["config", "config --json", "cache stats", "doctor", "env", "server status"] {
            run(line);
        }
    }
    said += &project.run(&format!("jobs --remote {}", url("me:pa55/w0rd@", ""))).exits(2).stderr;
    said += &project.run(&format!("jobs --store {}", url("me:pa55%2Fw0rd@", ""))).exits(2).stderr;
    assert!(!said.contains("pa55") && !said.contains("w0rd"), "{said}");
    for file in walkdir::WalkDir::new(project.path("kept")) {
        assert!(!fs::read(file.unwrap().path()).unwrap_or_default().contains_str("pa55"));
    }
}

#[test]
fn s3_takes_aws_own_settings_and_names_what_it_refuses() {
    let (Some(project), Some(server)) = (Project::any().map(with_kernels), Server::s3()) else {
        return;
    };
    let serve = |command: &mut Command| _ = server.serve(command);
    warns_once(&project, &server.url(), "SignatureDoesNotMatch", |it| {
        _ = server.serve(it).env("AWS_SECRET_ACCESS_KEY", "wrong")
    });
    warns_once(&project, &server.url(), "no AWS credentials", |it| {
        _ = server.serve(it).env_remove("AWS_ACCESS_KEY_ID")
    });
    warns_once(&project, &server.url().replace("team", "other"), "was answered with 40", serve);

    project.kernel("k.hip", "#define VALUE 111111");
    build(&project, &server, "a", "", false);
    let url = server.url();
    let (bucket, endpoint) = url.split_once("?endpoint=").unwrap();
    let keys = serde_json::json!({ "Version": 1, "AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY });
    project.write("keys.json", keys.to_string());
    project.write(
        ".aws/credentials",
        format!(
            "[files]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
        ),
    );
    project.write(".aws/config", "[profile files]\nregion = eu-west-1\n[profile helper]\ncredential_process = cat keys.json\n");
    for profile in ["files", "helper"] {
        let mut command =
            project.build_command(&format!("k.hip --store {profile} --remote {bucket}"));
        command
            .env("HOME", project.path(""))
            .envs([("AWS_PROFILE", profile), ("AWS_ENDPOINT_URL", endpoint)]);
        let ran = Ran::of(command.env("AWS_EC2_METADATA_DISABLED", "true")).exits(0);
        assert!(ran.row()["cached"] == true && ran.stderr.is_empty(), "{profile}: {}", ran.stderr);
    }
}
