//! Imports point down the table in `docs/architecture.md`, and form no cycle inside a module.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex_lite::Regex;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

type Module = Vec<String>;
/// Each module's code, without its unit tests.
type Modules = BTreeMap<Module, String>;

fn modules_in(src: &str) -> Modules {
    let mut found = Modules::new();
    for entry in walkdir::WalkDir::new(root().join(src)) {
        let file = entry.unwrap().into_path();
        let path = file.strip_prefix(root().join(src)).unwrap().with_extension("");
        let mut module = Vec::from_iter(path.iter().map(|it| it.to_str().unwrap().to_owned()));
        module.pop_if(|name| name == "mod");
        let is_module = module.last().is_some_and(|it| !["lib", "main", "tests"].contains(&&**it));
        if is_module && file.extension() == Some("rs".as_ref()) {
            let text = fs::read_to_string(&file).unwrap();
            found.insert(module, text.split("#[cfg(test)]\nmod tests {").next().unwrap().into());
        }
    }
    found
}

/// Each pair of modules of which the first uses the second. A re-export counts for its origin.
fn imports(all: &Modules) -> BTreeSet<(Module, Module)> {
    let reference = Regex::new(r"\b(crate|super)::((?:\w+::)*)(\{[^}]*\}|\w+)").unwrap();
    let word = Regex::new(r"\w+").unwrap();
    let resolve = |mut path: Vec<String>| loop {
        if all.contains_key(&path) {
            return path;
        }
        let Some(item) = path.pop() else { return path };
        let export = Regex::new(&format!(r"pub use (\w+)::[^;]*\b{item}\b")).unwrap();
        if let Some(origin) = all.get(&path).and_then(|text| export.captures(text)) {
            return [path, vec![origin[1].into()]].concat();
        }
    };
    let mut imports = BTreeSet::new();
    for (module, text) in all {
        for found in reference.captures_iter(text) {
            let base = if &found[1] == "super" { &module[..module.len() - 1] } else { &[] };
            for item in word.find_iter(&found[3]) {
                let rest = word.find_iter(&found[2]).chain([item]).map(|it| it.as_str().into());
                imports
                    .insert((module.clone(), resolve(base.iter().cloned().chain(rest).collect())));
            }
        }
    }
    imports
}

#[test]
fn imports_point_down_the_table() {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| module ")).skip(2);
    let mut rows = BTreeMap::new();
    for (row, cell) in table.map_while(|line| line.split('|').nth(1)).enumerate() {
        rows.extend(cell.split('`').skip(1).step_by(2).map(|module| (module, row)));
    }
    let mut users = BTreeSet::from(["util".to_owned()]);
    for (user, used) in imports(&modules_in("src")) {
        if used.first().is_some_and(|used| *used != user[0]) {
            assert!(rows[&*used[0]] > rows[&*user[0]], "{user:?} uses {used:?}");
        }
        users.insert(user[0].clone());
    }
    assert_eq!(Vec::from_iter(users), Vec::from_iter(rows.into_keys()));
}

/// The imports between sibling modules that lie on a cycle.
fn cycles(all: &Modules) -> BTreeSet<(String, String)> {
    let mut edges = BTreeSet::new();
    for (user, used) in imports(all) {
        if let Some(depth) = user.iter().zip(&used).position(|(one, other)| one != other) {
            edges.insert((user[..=depth].join("::"), used[..=depth].join("::")));
        }
    }
    // What remains after peeling off the modules that use none, or that none uses, is a cycle.
    loop {
        let before = edges.clone();
        edges.retain(|(user, used)| {
            before.iter().any(|(other, _)| other == used)
                && before.iter().any(|(_, other)| other == user)
        });
        if edges == before {
            return edges;
        }
    }
}

/// The ways in which a part of `module` could call another with no import that [`cycles`] sees: methods
/// of a type from another file, and an item of its parent's.
fn hidden_calls(all: &Modules, module: &str) -> Vec<String> {
    let inherent = Regex::new(r"(?m)^impl(?:<[^>]*>)? (\w+)(?:<[^>]*>)? \{").unwrap();
    let mut found = Vec::new();
    for (part, text) in all.iter().filter(|(part, _)| part[0] == module) {
        for name in inherent.captures_iter(text).map(|it| it[1].to_owned()) {
            if !Regex::new(&format!(r"(struct|enum) {name}\b")).unwrap().is_match(text) {
                found.push(format!("{} has an impl of {name}", part.join("::")));
            }
        }
    }
    let is_parent = |(part, used): &(Module, Module)| {
        used.first().is_some_and(|it| it == module) && part.starts_with(used) && part != used
    };
    let from_parents = imports(all).into_iter().filter(is_parent);
    found.extend(from_parents.map(|(part, _)| format!("{} uses its parent", part.join("::"))));
    found
}

#[test]
fn sibling_modules_form_no_cycle() {
    for src in ["src", "crates/interposer/src", "crates/null-hip/src", "crates/reduce/src"] {
        assert_eq!(cycles(&modules_in(src)), BTreeSet::new(), "{src}");
    }
}

#[test]
fn every_call_between_the_parts_of_the_engine_and_the_store_needs_an_import() {
    let all = modules_in("src");
    assert_eq!(["engine", "store"].map(|it| hidden_calls(&all, it)).concat(), [""; 0]);
}

#[test]
fn a_cycle_among_the_engines_parts_would_be_seen() {
    let with = |part: &str, code: &str| {
        let mut all = modules_in("src");
        all.get_mut(&vec!["engine".to_owned(), part.to_owned()]).unwrap().push_str(code);
        all
    };
    for (part, code) in [("cache", "use super::ir_key::IrKeys;"), ("runner", "use super::Engine;")]
    {
        let cycle = cycles(&with(part, code));
        assert!(cycle.iter().any(|(user, _)| user.ends_with(part)), "{code}");
    }
    assert_eq!(
        hidden_calls(&with("cache", "\nimpl Runner {}"), "engine"),
        ["engine::cache has an impl of Runner"]
    );
}
