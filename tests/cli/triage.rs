//! `triage` on the logs in `corpus/logs`, whose answers are model-labelled, and on real crashes.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use regex_lite::Regex;
use serde_json::{Value, json};

use crate::support::processes::{spawn, status_field};
use crate::support::{Case, Comgr, Project, Ran, corpus, in_checkout, installed_program};

fn triage(project: &Project, log: impl AsRef<[u8]>) -> Vec<Value> {
    project.write("pasted.log", log);
    project.run("triage pasted.log --json").exits(0).rows()
}

fn verdict(row: &Value) -> Value {
    json!([row["component"], row["compiler_crash"], row["kind"]])
}

fn labelled_logs() -> impl Iterator<Item = (String, Value)> {
    let labels: Vec<Value> =
        serde_json::from_slice(&fs::read(corpus("logs/expected.json")).unwrap()).unwrap();
    let text = |label: &Value| {
        fs::read_to_string(corpus(&format!("logs/{}", label["file"].as_str().unwrap()))).unwrap()
    };
    labels.into_iter().map(move |label| (text(&label), label))
}

fn log(name: &str) -> String {
    fs::read_to_string(corpus(&format!("logs/{name}.log"))).unwrap()
}

#[test]
fn each_log_gets_its_answer_however_it_was_saved() {
    let Some(project) = Project::any() else { return };
    for (text, expected) in labelled_logs() {
        let each_line = |start: &str, end: &str| {
            text.lines().map(|line| format!("{start}{line}{end}")).collect::<String>().into_bytes()
        };
        let wide = |bytes: fn(u16) -> [u8; 2]| {
            format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
        };
        let plain = triage(&project, &text);
        assert_eq!(plain.iter().map(verdict).collect::<Vec<_>>(), [verdict(&expected)], "{text}");
        for (label, field, is_wanted) in [
            ("advice_mentions", "next_steps", true),
            ("advice_avoids", "next_steps", false),
            ("evidence_mentions", "evidence", true),
            ("reason_mentions", "reasons", true),
        ] {
            let Some(pattern) = expected[label].as_str() else { continue };
            let said = plain[0][field].to_string();
            assert_eq!(
                Regex::new(pattern).unwrap().is_match(&said),
                is_wanted,
                "{pattern}: {said}"
            );
        }
        for saved in [
            each_line("", "\r\n"),
            each_line("> ", "\n"),
            text.replace(' ', "\u{a0}").into_bytes(),
            each_line("\x1b[1;31m", "\x1b[0m\n"),
            each_line("[rank3]: ", "\n"),
            each_line(" 12: ", "\n"),
            each_line("2025-03-04T05:06:07.123456789Z ", "\n"),
            wide(u16::to_le_bytes),
            wide(u16::to_be_bytes),
            zstd::encode_all(text.as_bytes(), 1).unwrap(),
        ] {
            assert_eq!(triage(&project, &saved), plain, "{}", String::from_utf8_lossy(&saved));
        }
    }
}

#[test]
fn several_logs_amid_prose_are_told_apart_and_repeats_folded() {
    let Some(project) = Project::any() else { return };
    let fenced = |name| format!("### Step #2 of my setup\nAny ideas?\n```\n{}```\n", log(name));
    let names = [
        "miopen-hiprtc-missing-header",
        "ucx-rocm-transport",
        "coredumpctl-opencl-init",
        "ucx-rocm-transport",
    ];
    let rows = triage(&project, names.map(fenced).concat());
    let found: Vec<Value> =
        rows.iter().map(|row| json!([row["component"], row["count"]])).collect();
    assert_eq!(found, [json!(["libuct", 2]), json!(["libamdocl64", 1]), json!(["libMIOpen", 1])]);
    let pasted = project.text("pasted.log");
    for evidence in rows.iter().flat_map(|row| row["evidence"].as_array().unwrap()) {
        let line = pasted.lines().nth(evidence["line"].as_u64().unwrap() as usize - 1).unwrap();
        assert_eq!(
            line.split_whitespace().next(),
            evidence["text"].as_str().unwrap().split_whitespace().next()
        );
    }
}

#[test]
fn a_failed_build_gets_its_first_error_and_no_debugger() {
    let Some(project) = installed_program("clang-15").and(Project::any()) else { return };
    project.write("k.c", "int f(void);\nint main(void) { return f() + A; }\n");
    for (flags, error) in
        [("-c", "undeclared identifier 'A'"), ("-DA=1", "undefined reference to `f'")]
    {
        project.write("Makefile", format!("all:\n\tclang-15 {flags} k.c\n"));
        let rows = triage(&project, Ran::of(&mut project.plain("make")).exits(2).stderr);
        assert_eq!((rows.len(), &rows[0]["kind"]), (1, &"compile-error".into()));
        assert!(rows[0]["evidence"][0]["text"].as_str().unwrap().contains(error), "{}", rows[0]);
    }
    for log in [
        "ninja: build stopped: subcommand failed.",
        "Segmentation fault\nmake: *** [Makefile:2: k.o] Error 139",
    ] {
        project.write("build.log", log);
        let advice =
            project.run("triage build.log").prints("minimize --out crash -- COMMAND").stdout;
        assert!(!Regex::new("gdb|dmesg|sandbox run").unwrap().is_match(&advice), "{advice}");
    }
}

#[test]
fn run_is_not_advised_for_an_exception_and_a_numbered_list_is_no_backtrace() {
    let Some(project) = Project::any() else { return };
    let rows = triage(
        &project,
        "terminate called after throwing 'std::out_of_range'\n  what():  map::at\nAborted\n",
    );
    assert!(rows[0]["evidence"].to_string().contains("map::at"), "{}", rows[0]);
    assert!(!rows[0]["next_steps"].to_string().contains("comgr-sandbox run"), "{}", rows[0]);
    assert!(
        triage(&project, "#1 Install PyTorch first\n#2 DONE 0.1s\n#3 CACHED\n#4 Note: see 0x10\n")
            .is_empty()
    );
}

#[test]
fn comgr_on_the_stack_is_not_always_a_compile() {
    let Some(project) = Project::any() else { return };
    let stack = |entry: &str| {
        format!(
            "#0  0x00007f0000001234 in ?? () from /opt/rocm/lib/libamd_comgr.so.2\n\
             #1  0x00007f0000002345 in {entry} () from /opt/rocm/lib/libamd_comgr.so.2\n\
             #2  0x00007f0000103456 in ?? () from /opt/rocm/lib/libamdhip64.so.6\n"
        )
    };
    for (entry, is_compile) in
        [("amd_comgr_do_action", true), ("amd_comgr_get_data_metadata", false)]
    {
        assert_eq!(
            verdict(&triage(&project, stack(entry))[0]),
            json!(["libamd_comgr", is_compile, "crash"])
        );
    }
}

#[test]
fn what_is_no_crash_gets_no_verdict() {
    let Some(project) = Project::any() else { return };
    project.write("fine.log", "epoch 1: loss 0.3\n#1 priority: finish the paper\nhandlers for SIGSEGV are set; see \"Segmentation fault\" in the FAQ\n");
    project.run("triage fine.log").exits(0).prints("shows no crash");
    let healthy = "ggml_cuda_init: found 1 ROCm devices:\n  Device 0: AMD Radeon Graphics, gfx1100 (0x1100), VMM: no\n\
        Could not load dynamic library 'libcudart.so'; dlerror: libcudart.so: cannot open shared object file\n\
        [    3.10] amdgpu 0000:03:00.0: amdgpu: ring comp_1.0.0 uses VM inv eng 1 on hub 0\n\
        [       OK ] Errors.hipErrorOutOfMemory (0 ms)\nUserWarning: cannot load a.so: undefined symbol: f\n\
        prompt=\"Q:\\nWhy?\\nA:\\n\"\nnotes: database is locked, retrying\nsaved at /data/run.cpp:12\n";
    assert_eq!(triage(&project, healthy), [Value::Null; 0]);
    project.run("triage pasted.log").prints("the GPU is gfx1100").prints("next: gdb");
    assert_eq!(triage(&project, fs::read(corpus("keys/level-6.log")).unwrap()), [Value::Null; 0]);
    project.write("empty.log", "");
    project.run("triage empty.log").refuses(2, "is empty");
    project.run("triage gone.log").refuses(2, "cannot read gone.log");
    project.run("triage /bin/sh").refuses(2, "core file");
}

#[test]
fn a_terminal_escape_is_not_replayed() {
    let Some(project) = Project::any() else { return };
    project.write(
        "a.log",
        "#0  0x7f01 in f\x1b]0;title\x07\u{9b}2J\x08 () from /lib/lib\x1b[2Jevil\x07.so.1\n",
    );
    for options in ["", "--json"] {
        let said =
            project.run(&format!("triage a.log {options}")).exits(0).prints("libevil").stdout;
        assert!(!said.contains(|c: char| c.is_control() && c != '\n'), "{said:?}");
    }
}

#[test]
fn a_long_log_takes_no_more_memory() {
    let Some(project) = Project::any() else { return };
    let mut child = spawn(project.command(&["triage", "-", "--json"]).stdin(Stdio::piped()));
    let block = log("dmesg-hip-segfault")
        + &"step 10, loss 0.25, and a good many words about it\n".repeat(20_000);
    let mut peak_after = |blocks| {
        (0..blocks)
            .for_each(|_| child.stdin.as_mut().unwrap().write_all(block.as_bytes()).unwrap());
        status_field(child.id(), "VmHWM:").unwrap().trim_end_matches(" kB").parse::<u32>().unwrap()
    };
    let (early, late) = (peak_after(2), peak_after(48));
    assert!(late < early + 2_000, "{early} kB, then {late} kB");
    assert_eq!(Ran::from(child.wait_with_output().unwrap()).exits(0).row()["count"], 100);
}

/// What the program and whatever watches it print as comgr kills it.
fn last_words(project: &Project, line: &str) -> String {
    let script = format!("ulimit -c 0 -v 4000000; timeout 100 {line} 2>&1; true");
    Ran::of(&mut project.program(&["sh", "-c", &script])).exits(0).stdout
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_real_crash_under_gdb_is_the_compilers_and_is_found_in_the_store() {
    let Some((_, project)) = installed_program("gdb").zip(Project::with(Comgr::V2_4)) else {
        return;
    };
    for name in ["fe-vla-generic-lambda", "be-i128-libcall", "be-asm-memory-operand"] {
        let case = Case::named(name);
        let (client, options) = (project.comgr_client(&[]), case.options.join(" "));
        project.write("k.hip", fs::read(case.file(&case.source)).unwrap());
        let program = format!("{client} k.hip {options}");
        let log = last_words(
            &project,
            &format!("gdb -nx -batch -ex 'set width 70' -ex run -ex 'bt 60' --args {program}"),
        );
        let [row] = &triage(&project, &log)[..] else { panic!("{log}") };
        assert_eq!(
            (verdict(row), &row["stored_crash"]),
            (json!(["libamd_comgr", true, "crash"]), &Value::Null),
            "{log}"
        );
        assert!(row["next_steps"][0].as_str().unwrap().starts_with("comgr-sandbox run"));
        let id = project.under_run("", &program).summary()["crash_ids"][0].clone();
        assert_eq!(triage(&project, &log)[0]["stored_crash"], id, "{log}");
    }
}

#[test]
fn a_real_crash_under_faulthandler_is_blamed_only_on_evidence() {
    let Some((_, project)) = installed_program("python3").zip(Project::with(Comgr::V2_4)) else {
        return;
    };
    project.write("k.s", format!(".long {}", "(".repeat(1_000_000)));
    let client = in_checkout("tests/cli/fixtures/ctypes_client.py");
    let python = format!(
        "python3 -X faulthandler {} {} 10 1 7 k.s ''",
        client.display(),
        project.comgr.library().display()
    );
    // Python's frames alone name no library.
    let silent = last_words(&project, &python);
    assert!(silent.contains("Fatal Python error"), "{silent}");
    assert_eq!(verdict(&triage(&project, &silent)[0]), json!([null, false, "crash"]), "{silent}");
    let verbose = last_words(
        &project,
        &format!("env AMD_COMGR_EMIT_VERBOSE_LOGS=1 AMD_COMGR_REDIRECT_LOGS=stderr {python}"),
    );
    assert_eq!(
        verdict(&triage(&project, &verbose)[0]),
        json!(["libamd_comgr", true, "crash"]),
        "{verbose}"
    );
}

#[test]
fn a_kernels_offset_becomes_the_address_in_the_file() {
    use object::{Object, ObjectSection, ObjectSegment};
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let id = Case::named("fe-vla-generic-lambda").build(&project, "").exits(3).id();
    let frame = project.run(&format!("show {id} --json")).row()["backtrace"][0].clone();
    let (address, module) = (frame["offset"].as_u64().unwrap(), frame["module"].as_str().unwrap());
    let library = fs::read(project.comgr.library().with_file_name(module)).unwrap();
    let elf = object::File::parse(&*library).unwrap();
    let text = elf.section_by_name(".text").unwrap().address();
    let code =
        elf.segments().find(|it| (it.address()..it.address() + it.size()).contains(&text)).unwrap();
    let (start, end) =
        (code.address() & !0xfff, (code.address() + code.size()).next_multiple_of(0x1000));
    let line = |size: u64| {
        let ip = 0x7f00_0000_0000 + address - start;
        format!(
            "python[9]: segfault at 0 ip {ip:016x} sp 00007ffc00000000 error 4 in {module}[7f0000000000+{size:x}]"
        )
    };
    let found = |size| {
        triage(&project, line(size))
            .pop()
            .map(|row| json!([row["address"], row["stored_crash"]]))
            .unwrap()
    };
    assert_eq!(found(end - start), json!([format!("{address:#x}"), id]));
    assert_eq!(found(end - start + 0x1000), json!([null, null]), "another build");
}

#[test]
fn an_llvm_that_is_not_comgrs_is_not_sent_to_run() {
    let Some(project) = Project::any() else { return };
    let mesa = "#0  0x00007f0000001234 in llvm::Value::getContext() () from /lib/libLLVM-17.so.1\n\
                #1  0x00007f0000102345 in ?? () from /lib/dri/radeonsi_dri.so\n";
    let triton = "LLVM ERROR: Cannot select: t7\nFatal Python error: Aborted\n\nCurrent thread 0x00007f00 (most recent call first):\n  \
                  File \"/venv/triton/backends/amd/compiler.py\", line 9 in make_amdgcn\n";
    for (log, component) in [(mesa, "libLLVM"), (triton, "libtriton")] {
        let row = &triage(&project, log)[0];
        assert_eq!(row["component"], component);
        assert!(!row["next_steps"].to_string().contains("comgr-sandbox run"), "{row}");
    }
}

#[test]
fn our_own_backtrace_is_read_and_found_in_the_store() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    let id = Case::named("fe-vla-generic-lambda").build(&project, "").id();
    let rows = triage(&project, project.run(&format!("show {id}")).stdout);
    assert_eq!(
        Value::from_iter(
            rows.iter().map(|row| json!([row["compiler_crash"], row["stored_crash"]]))
        ),
        json!([[true, id]])
    );
}
