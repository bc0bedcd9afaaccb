//! The same tree in another folder hits, unless the output depends on where it is.

use crate::support::{Project, Ran, elf::stores};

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
    for project in Project::each() {
        two_trees(&project, "#define VALUE 1000 // no assert here");
        assert_eq!(by_absolute_path(&project, "first", "").row()["cached"], false);
        std::fs::remove_dir_all(project.path("first")).unwrap();
        let hit =
            by_absolute_path(&project, "other-tree", "").says("other-tree/src/near.h:1:2: warning");
        assert!(hit.row()["cached"] == true && !hit.stderr.contains("first"), "{}", hit.stderr);
        assert_eq!(from_inside(&project, "other-tree", "").row()["cached"], true);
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
    for value in ["(1000 + sizeof(__FILE__))", "CAT(__FI, LE__)[*out]"] {
        let Some(project) = Project::any() else { return };
        two_trees(&project, &format!("#define CAT(a, b) a##b\n#define VALUE {value}"));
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
fn a_folder_named_in_a_variable_or_an_odd_option_does_not_move_with_the_tree() {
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
