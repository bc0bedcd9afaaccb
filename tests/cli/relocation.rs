//! The same tree in another directory hits, unless the output depends on where it is.

use crate::support::{Comgr, Project, Ran, elf::stores};

/// Makes the trees `first` and `other-tree`, whose header is `header`.
fn two_trees(project: &Project, header: &str) {
    for tree in ["first", "other-tree"] {
        project.kernel(&format!("{tree}/src/k.hip"), "#include \"near.h\"\n#include <far.h>");
        project.write(format!("{tree}/src/near.h"), "#warning near");
        project.write(format!("{tree}/include/far.h"), header);
    }
}

fn by_absolute_path(project: &Project, tree: &str, more: &str) -> Ran {
    let tree = project.absolute(tree);
    project.build(&format!("{tree}/src/k.hip -I{tree}/include {more}")).exits(0)
}

fn from_inside(project: &Project, tree: &str, more: &str) -> Ran {
    Ran::of(
        project
            .build_command(&format!("src/k.hip -Iinclude {more}"))
            .current_dir(project.path(tree)),
    )
    .exits(0)
}

#[test]
fn a_copy_hits_and_its_warnings_name_the_copy() {
    for project in Project::among(Comgr::ALL) {
        // Naming the file is harmless unless it reaches the code.
        two_trees(&project, "#define VALUE 1000\nstatic_assert(sizeof(__FILE__) > 1, __FILE__);");
        assert_eq!(by_absolute_path(&project, "first", "").row()["cached"], false);
        std::fs::remove_dir_all(project.path("first")).unwrap();
        let hit =
            by_absolute_path(&project, "other-tree", "").says("other-tree/src/near.h:1:2: warning");
        assert!(hit.row()["cached"] == true && !hit.stderr.contains("first"), "{}", hit.stderr);
        assert_eq!(project.shortcuts(&hit.id()), ["ir-hit"]);
        assert_eq!(from_inside(&project, "other-tree", "").row()["cached"], true);
        assert_eq!(from_inside(&project, "other-tree", "--no-shortcuts").row()["cached"], false);
    }
}

#[test]
fn a_copy_with_another_header_misses() {
    let Some(project) = Project::any() else { return };
    two_trees(&project, "#define VALUE 1000");
    project.write("other-tree/include/far.h", "#define VALUE 2000");
    by_absolute_path(&project, "first", "");
    assert_eq!(by_absolute_path(&project, "other-tree", "").row()["cached"], false);
    assert!(stores(&project.read("out"), 2000));
}

#[test]
fn a_path_that_shapes_the_code_misses() {
    for value in [
        "(1000 + sizeof(__FILE__))",
        "CAT(__FI, LE__)[*out]",
        "(1000 + sizeof(CAT(__FI, LE__)))",
        "(1000 + __builtin_strlen(CAT(__builtin_FI, LE)()))",
        "(1000 + size_of_name([] {}))",
    ] {
        let Some(project) = Project::any() else { return };
        // A lambda's name says where it was written.
        let helpers = "#define CAT(a, b) a##b\n\
            template <class T> constexpr int size_of_name(T) { return sizeof(__PRETTY_FUNCTION__); }";
        two_trees(&project, &format!("{helpers}\n#define VALUE {value}"));
        by_absolute_path(&project, "first", "");
        let first = project.read("out");
        assert_eq!(by_absolute_path(&project, "other-tree", "").row()["cached"], false);
        assert_ne!(project.read("out"), first);
        // Spelled alike, the two paths give the same code.
        let rows = ["first", "other-tree"].map(|tree| from_inside(&project, tree, "").row());
        assert_eq!(rows.map(|row| row["cached"].clone()), [false, true]);
    }
}

#[test]
fn debug_information_and_text_outputs_hold_the_path() {
    let Some(project) = Project::any() else { return };
    two_trees(&project, "#define VALUE 1000");
    for (build, more) in [
        (from_inside as fn(&Project, &str, &str) -> Ran, "-g"),
        (by_absolute_path, "--emit preprocessed"),
    ] {
        build(&project, "first", more);
        assert_eq!(build(&project, "other-tree", more).row()["cached"], false);
        assert!(
            project.text("out").contains("other-tree") && !project.text("out").contains("/first")
        );
        assert_eq!(build(&project, "other-tree", more).row()["cached"], true);
    }
}

#[test]
fn a_header_named_by_its_absolute_path_does_not_move_with_the_tree() {
    let Some(project) = Project::any() else { return };
    two_trees(&project, &format!("#include \"{}\"", project.absolute("first/src/value.h")));
    project.write("first/src/value.h", "#define VALUE 1000");
    project.write("other-tree/src/value.h", "#define VALUE 1000");
    by_absolute_path(&project, "first", "");
    project.write("first/src/value.h", "#define VALUE 2000");
    by_absolute_path(&project, "other-tree", "");
    assert!(stores(&project.read("out"), 2000));
}

#[test]
fn a_directory_named_in_a_variable_or_an_odd_option_does_not_move_with_the_tree() {
    for by_variable in [true, false] {
        let Some(project) = Project::any() else { return };
        two_trees(&project, "#include <value.h>");
        let pinned = project.absolute("first/src");
        let build = |tree: &str| {
            let mut command = project
                .build_command(&format!("{0}/src/k.hip -I{0}/include", project.absolute(tree)));
            Ran::of(if by_variable {
                command.env("CPATH", &pinned)
            } else {
                command.arg(format!("-Wp,-I{pinned}"))
            })
            .exits(0)
        };
        project.write("first/src/value.h", "#define VALUE 1000");
        project.write("other-tree/src/value.h", "#define VALUE 1000");
        build("first");
        project.write("first/src/value.h", "#define VALUE 2000");
        build("other-tree");
        assert!(stores(&project.read("out"), 2000));
    }
}

#[test]
fn an_option_that_hashes_the_path_misses() {
    let Some(project) = Project::any() else { return };
    two_trees(&project, "#define VALUE 1000");
    let build = |tree| {
        by_absolute_path(&project, tree, "-funique-internal-linkage-names").row()["cached"].clone()
    };
    assert_eq!([build("first"), build("other-tree")], [false, false]);
}

#[test]
fn a_header_elsewhere_does_not_look_beside_the_source() {
    let Some(project) = Project::any() else { return };
    two_trees(&project, "#include \"value.h\"");
    project.write("first/src/value.h", "#define VALUE 1000");
    project.write("first/last/value.h", "#define VALUE 2000");
    from_inside(&project, "first", "-Ilast");
    assert!(stores(&project.read("out"), 2000));
}

#[test]
fn a_header_that_stays_where_it_is_may_still_name_the_source() {
    for way in ["-include", "#include", "CPATH"] {
        let Some(project) = Project::any() else { return };
        let header = project.absolute("lib/value.h");
        project.write(&header, "#define VALUE (100000 + sizeof(__FILE__))");
        let (line, more) = match way {
            "-include" => (String::new(), format!("-include {header}")),
            "#include" => (format!("#include \"{header}\""), String::new()),
            _ => ("#include <value.h>".into(), String::new()),
        };
        for tree in ["first", "other-tree"] {
            let source = project.absolute(&format!("{tree}/k.hip"));
            project.kernel(&source, &line);
            Ran::of(
                project
                    .build_command(&format!("{source} {more}"))
                    .env("CPATH", project.path("lib")),
            )
            .exits(0);
            assert!(stores(&project.read("out"), 100_001 + source.len() as u32), "{way}");
        }
    }
}

#[test]
fn a_file_that_the_assembler_names_by_its_absolute_path_does_not_move_with_the_tree() {
    let Some(project) = Project::any() else { return };
    // The front end reads the file too, so that it seems to be accounted for.
    let pinned = project.absolute("first/include/word.h");
    let include = format!("({{ asm volatile(\".incbin \\\"{pinned}\\\"\"); 1; }})");
    two_trees(&project, &format!("#include <word.h>\n#define VALUE {include}"));
    for tree in ["first", "other-tree"] {
        project.write(format!("{tree}/include/word.h"), "//a\n");
    }
    by_absolute_path(&project, "first", "");
    project.write(&pinned, "//b\n");
    by_absolute_path(&project, "other-tree", "");
    assert!(stores(&project.read("out"), u32::from_le_bytes(*b"//b\n")));
}

#[test]
fn a_warning_that_quotes_the_path_is_not_reused() {
    let Some(project) = Project::any() else { return };
    two_trees(&project, "#define VALUE 1000\n#pragma message \"in \" __FILE__");
    by_absolute_path(&project, "first", "");
    assert!(!by_absolute_path(&project, "other-tree", "").stderr.contains("/first/"));
}
