//! `--debug-log` explains keys, misses and worker exits.

use crate::support::Project;

#[test]
fn it_shows_the_key_each_reason_for_a_miss_and_how_workers_ended() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#include \"value.h\"");
    let build = |header: &str, more: &str| {
        project.write("value.h", header);
        project.build(&format!("k.hip -DMARK=7 --debug-log - {more}"))
    };
    let first = build("#define VALUE 1", "").says("key inputs").says("\"-DMARK=7\"");
    first.says("miss: no cacheable job has this key").says("worker ended: ok").says("stored: ok");
    let hit = build("#define VALUE 1", "").says(" hit key=");
    assert!(!hit.stderr.contains("worker ended"), "{}", hit.stderr);
    build("#define VALUE 2", "").says("value.h was a file with hash").says("none of 1 stored");
    build("#define VALUE 2", "--retry").says("miss: --retry");
    build("#define VALUE 2", "-g").says("shortcuts_disabled_by=-g");
    build("#define VALUE __TIME__[0]", "").says("uncacheable=it uses the date");
    build("#error no", "").says("worker ended: error in compile");
    build("#pragma clang __debug parser_crash", "").says("worker ended: SIGILL in compile");
    build("#pragma clang __debug parser_crash", "").says("it has failed only once");
}

#[test]
fn it_is_appended_to_a_file_and_never_stops_a_command() {
    let Some(project) = Project::any() else { return };
    project.kernel("k.hip", "#define VALUE 1");
    for _ in 0..2 {
        assert_eq!(project.build("k.hip --debug-log log").exits(0).stderr, "");
    }
    assert_eq!(project.text("log").matches("key inputs").count(), 2);
    project.build("k.hip --debug-log absent/log").exits(0).says("warning: cannot write absent/log");
    project.build("k.hip --debug-log /dev/full").exits(0);
}
