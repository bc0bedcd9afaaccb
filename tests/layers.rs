//! Imports point down the table in `docs/architecture.md`, and never along a row of it.

use std::fs;
use std::path::Path;

fn text_of(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| text_of(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap_or_default(),
    }
}

#[test]
fn imports_point_down() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = text_of(&root.join("docs/architecture.md"));
    let table = page
        .lines()
        .skip_while(|line| !line.starts_with("| module "))
        .skip(2)
        .map_while(|line| line.split('|').nth(1));
    let rows = table.enumerate().flat_map(|(row, cell)| {
        cell.split('`').skip(1).step_by(2).map(move |module| (module, row))
    });
    let rows: std::collections::HashMap<&str, usize> = rows.collect();
    for path in fs::read_dir(root.join("src")).unwrap().map(|entry| entry.unwrap().path()) {
        let (module, text) = (path.file_stem().unwrap().to_str().unwrap(), text_of(&path));
        for rest in text.split("crate::").skip(1).filter(|_| !["lib", "main"].contains(&module)) {
            let list = rest
                .strip_prefix('{')
                .map_or(rest.split(':').next(), |list| list.split('}').next());
            for used in list
                .unwrap()
                .split(',')
                .map(str::trim)
                .filter(|used| *used != module && rows.contains_key(used))
            {
                assert!(rows[used] > rows[module], "{module} uses {used}");
            }
        }
    }
}
