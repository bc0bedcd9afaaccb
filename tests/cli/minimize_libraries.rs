//! Crashes inside rocPRIM and hipCUB, whose sources have half a million tokens.

use crate::support::reduction::{minimize, reproduce_with_comgr, with_clang_15};
use crate::support::{Comgr, Project, corpus};

fn reduces(project: &Project, file: &str, options: &str, component: &str) {
    // Without narrowing, a source of this size takes hours.
    let file_path = corpus(&format!("real-code/{file}"));
    let row = minimize(project, &format!("--time-limit 300 {file_path} {options}"));
    println!("{file}: {} tokens in {} s", row["tokens"], row["seconds"]);
    assert!(row["original_tokens"].as_u64().unwrap() > 400_000, "{row}");
    assert!(row["tokens"].as_u64().unwrap() <= 100, "{row}");
    assert_eq!((&row["component"], &row["reproduces"]), (&component.into(), &true.into()));
    reproduce_with_comgr(project, &row).exits(3);
}

/// With rocPRIM behind `-I`, where it is no system header.
fn with_rocprim() -> Option<Project> {
    let project = with_clang_15().filter(|project| project.comgr.has_headers("rocprim"))?;
    std::fs::create_dir(project.path("library")).unwrap();
    std::os::unix::fs::symlink("/usr/include/rocprim", project.path("library/rocprim")).unwrap();
    Some(project)
}

#[test]
#[ignore = "slow; CI runs it"]
fn a_functor_is_taken_out_of_rocprims_scan() {
    let Some(project) = with_rocprim() else { return };
    reduces(&project, "prim_i128.hip", "--arch gfx906 -Ilibrary", "back-end");
}

#[test]
#[ignore = "slow"]
fn a_functor_is_taken_out_of_hipcubs_block_scan() {
    let Some(project) = Project::with(Comgr::V3_0).filter(|it| it.comgr.has_headers("hipcub"))
    else {
        return;
    };
    reduces(&project, "cub_vla.hip", "--arch gfx90a", "front-end");
}

#[test]
#[ignore = "slow"]
fn a_template_and_a_lambda_are_taken_out_of_other_algorithms() {
    let Some(project) = with_rocprim() else { return };
    reduces(&project, "prim_reduce_asm.hip", "--arch gfx906 -Ilibrary", "back-end");
    reduces(&project, "prim_transform_lambda.hip", "--arch gfx906 -Ilibrary", "back-end");
}

/// The first crashes as its template is parsed, and the second as rocPRIM instantiates it.
#[test]
#[ignore = "slow"]
fn front_end_crashes_are_taken_out_of_cxx20s_headers() {
    let Some(project) = with_rocprim() else { return };
    for file in ["prim_select_alias.hip", "prim_transform_vla.hip"] {
        reduces(&project, file, "--arch gfx906 -Ilibrary -std=c++20", "front-end");
    }
}
