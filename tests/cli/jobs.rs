//! `jobs` and `why`.

use serde_json::{Value, json};

use crate::support::{Comgr, Project, Ran};

#[test]
fn jobs_are_listed_newest_first_with_their_hits() {
    let Some(project) = Project::any() else { return };
    project.run("jobs").exits(0).prints("no jobs");
    project.kernel("a.hip", "#define VALUE 1");
    project.kernel("b\x1b.hip", "#define VALUE 2");
    project.write("bad.hip", "nonsense");
    for file in ["a.hip", "b\x1b.hip", "bad.hip", "a.hip", "a.hip"] {
        project.build(file);
    }
    let listed = |options: &str| {
        let rows = project.run(&format!("jobs --json {options}")).exits(0).rows();
        Value::from_iter(
            rows.iter().map(|it| json!([it["source"], it["outcome"], it["hits"], it["program"]])),
        )
    };
    let [a, bad] = [json!(["a.hip", "ok", 2, null]), json!(["bad.hip", "error", 0, null])];
    assert_eq!(listed(""), json!([a, bad, ["b\x1b.hip", "ok", 0, null]]));
    assert_eq!((listed("--last 1"), listed("--failed")), (json!([a]), json!([bad])));
    assert!(!project.run("jobs").prints("a.hip [gfx90a]").stdout.contains('\x1b'));
}

#[test]
fn why_names_the_nearest_job_and_the_one_thing_that_differs() {
    let (Some(project), Some(other)) = (Project::with(Comgr::V2_4), Comgr::V2_8.installed()) else {
        return;
    };
    project.kernel("k.hip", "#include <value.h>");
    project.write("second/value.h", "#define VALUE N");
    std::fs::create_dir(project.path("first")).unwrap();
    let why = |id: &str| project.run(&format!("why {id} --json")).exits(0).row();
    let mut last = project.build("k.hip -Ifirst -Isecond -DN=1").id();
    assert_eq!((&why(&last)["nearest"], &why(&last)["differences"]), (&Value::Null, &json!([])));
    project.build("k.hip -Ifirst -Isecond -DN=3 -O1 -ffast-math").exits(0);

    let mut step = |variable: &str, more: &str, what: &str| {
        let mut command = project.build_command(&format!("k.hip -Ifirst -Isecond -DN=2 {more}"));
        let id = Ran::of(command.env("CPATH", variable)).exits(0).id();
        let answer = why(&id);
        assert_eq!(
            (&answer["nearest"], &answer["differences"][0]["what"]),
            (&json!(last), &json!(what)),
            "{answer}"
        );
        project.run(&format!("why {id}")).exits(0).prints(what).prints(&last[..12]);
        last = id;
        answer["differences"].as_array().unwrap().clone()
    };
    assert_eq!(
        step("", "", "option -DN"),
        [json!({ "what": "option -DN", "there": "-DN=1", "here": "-DN=2" })]
    );
    project.write("second/value.h", "#define VALUE (N + 1)");
    assert_eq!(step("", "", "header second/value.h").len(), 1);
    project.write("first/value.h", "#define VALUE 5");
    assert_eq!(step("", "", "header first/value.h")[0]["there"], "absent");
    assert_eq!(
        step("x", "", "variable CPATH"),
        [json!({ "what": "variable CPATH", "there": null, "here": "x" })]
    );
    project.kernel("k.hip", "#include <value.h>\n");
    assert_eq!(step("x", "", "source").len(), 1);
    step("x", &format!("--comgr {}", other.library().display()), "compiler");
    project.run("why 0123456789").refuses(2, "no job has the ID");
}

#[test]
fn why_names_a_new_link_and_a_hermetic_build() {
    let Some(project) = Project::with(Comgr::V2_4) else { return };
    project.kernel("k.hip", "#include \"a.h\"\n#include \"b.h\"");
    for name in ["a.h", "b.h"] {
        project.write(name, "#pragma once\n#define VALUE 1");
    }
    let first_difference = |line| {
        let id = project.build(line).exits(0).id();
        project.run(&format!("why {id} --json")).row()["differences"][0].clone()
    };
    project.build("k.hip --no-shortcuts").exits(0);
    std::fs::remove_file(project.path("b.h")).unwrap();
    std::os::unix::fs::symlink("a.h", project.path("b.h")).unwrap();
    let link = first_difference("k.hip --no-shortcuts");
    assert_eq!([&link["what"], &link["here"]], ["header ./b.h", "the same file as ./a.h"]);
    assert_eq!(first_difference("k.hip --no-shortcuts --hermetic")["here"], "--hermetic");
}
