//! Compares and reads the textual IR that clang's front end writes.

use std::collections::HashMap;

use bstr::ByteSlice;

use crate::util::Digest;

/// Equal for two modules that differ only in their source's name, and in where their inline assembly
/// stood.
pub fn digest(ir: &[u8]) -> Digest {
    let uses = other_uses_of_locations(ir);
    // The only other mention of such a node is its definition.
    let kept = |line| integer_node(line).filter(|node| uses.get(node) == Some(&1)).unwrap_or(line);
    Digest::of(&bstr::join("\n", lines(ir).map(kept)))
}

/// Without those that name the source.
pub fn lines(ir: &[u8]) -> impl Iterator<Item = &[u8]> {
    let names_source =
        |line: &[u8]| line.starts_with(b"; ModuleID = ") || line.starts_with(b"source_filename = ");
    ir.lines().skip_while(move |line| names_source(line))
}

/// The number of the metadata node that this line defines, if it holds only integers.
fn integer_node(line: &[u8]) -> Option<&[u8]> {
    let (node, items) = line.strip_prefix(b"!")?.strip_suffix(b"}")?.split_once_str(" = !{")?;
    items.split_str(", ").all(|item| item.starts_with(b"i64 ")).then_some(node)
}

/// For each `!srcloc` node, how often it is mentioned as anything else. Such a node holds offsets into
/// all the text that clang has read, and only places a diagnostic. But LLVM merges equal nodes.
fn other_uses_of_locations(ir: &[u8]) -> HashMap<&[u8], usize> {
    let mentions = || {
        ir.find_iter("!").map(|at| {
            let digits = ir[at + 1..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            (&ir[at + 1..][..digits], ir[..at].ends_with(b", !srcloc "))
        })
    };
    let locations = mentions().filter(|(_, is_location)| *is_location);
    let mut uses: HashMap<_, _> = locations.map(|(node, _)| (node, 0)).collect();
    for (node, _) in mentions().filter(|(_, is_location)| !is_location) {
        uses.entry(node).and_modify(|count| *count += 1);
    }
    uses
}

/// With a directive such as `.incbin`, the back end reads files that the IR does not show.
pub fn has_assembler_directive(ir: &[u8]) -> bool {
    // A dot before a digit is part of a number. IR escapes every quote within a string.
    let begins_name = |rest: &[u8]| !rest.first().is_some_and(u8::is_ascii_digit);
    let has_dot = |rest: &[u8]| {
        rest.split_str("\"").nth(1).is_some_and(|it| it.split_str(".").skip(1).any(begins_name))
    };
    ir.lines().any(|line| match line.split_once_str(" asm ") {
        Some((_, rest)) => has_dot(rest),
        // The newest LLVM prints module assembly as indented strings, below `module asm(...)`.
        None => {
            line.starts_with(b" ") && line.trim_ascii_start().starts_with(b"\"") && has_dot(line)
        }
    })
}

#[derive(Debug, PartialEq)]
pub struct Function<'a> {
    pub name: &'a [u8],
    /// From its debug information. Empty if it has none.
    pub file: &'a [u8],
}

/// Those that the module defines or declares.
pub fn functions(ir: &[u8]) -> Vec<Function<'_>> {
    let nodes =
        ir.lines().filter(|it| it.starts_with(b"!")).filter_map(|it| it.split_once_str(" = "));
    let nodes = HashMap::<_, _>::from_iter(nodes);
    let node_after = |line: &[u8], label: &str| {
        let (_, rest) = line.split_once_str(label)?;
        nodes.get(rest.split(|byte| b" ,)".contains(byte)).next()?).copied()
    };
    let lines = ir.lines().filter(|it| it.starts_with(b"define ") || it.starts_with(b"declare "));
    let function = |line| {
        let name = match <[u8]>::split_once_str(line, "@")?.1 {
            [b'"', quoted @ ..] => quoted.split_str("\"").next()?,
            plain => plain.split_str("(").next()?,
        };
        let file = node_after(line, " !dbg ").and_then(|it| node_after(it, " file: "));
        let file = file.and_then(|it| it.split_str("\"").nth(1)).unwrap_or_default();
        Some(Function { name, file })
    };
    lines.filter_map(function).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_has_the_file_of_its_own_debug_information() {
        let ir = b"define protected amdgpu_kernel void @k() #0 !dbg !1 {\n  call void @f(), !dbg !10\n}\n\
            declare void @\"a (b)\"()\n\
            define internal void @f() !dbg !10 {\n}\n\
            !1 = distinct !DISubprogram(scope: !3, file: !2, line: 1)\n!2 = !DIFile(filename: \"k.hip\")\n\
            !10 = distinct !DISubprogram(name: \"f\", file: !3)\n!3 = !DIFile(filename: \"a.h\")\n";
        let expected = [("k", "k.hip"), ("a (b)", ""), ("f", "a.h")];
        let expected =
            expected.map(|(name, file)| Function { name: name.as_bytes(), file: file.as_bytes() });
        assert_eq!(functions(ir), expected);
    }

    #[test]
    fn a_directive_is_found_in_each_form_of_assembly() {
        for start in
            ["call void asm sideeffect ", "module asm ", "module asm(target_cpu: \"a\")\n    "]
        {
            let has_one = |text| has_assembler_directive(format!("{start}\"{text}\"\n").as_bytes());
            assert!(has_one(".incbin \\22x\\22") && !has_one("v_mov_b32 v0, 1.0"), "{start}");
        }
    }

    #[test]
    fn only_nodes_that_place_diagnostics_may_differ() {
        let differ_harmlessly = |body: &str| {
            let ir = |number| format!("{body}\n!7 = !{{i64 {number}, i64 99}}\n");
            digest(ir(1).as_bytes()) == digest(ir(2).as_bytes())
        };
        let asm = "call void asm \"s_nop 0\", \"\"(), !srcloc !7";
        assert!(differ_harmlessly(asm));
        assert!(differ_harmlessly(&format!("{asm}\n{asm}\nload i64, ptr %0, !range !70")));
        assert!(!differ_harmlessly("load i64, ptr %0, !range !7"));
        assert!(!differ_harmlessly(&format!("{asm}\nload i64, ptr %0, !range !7")));
        assert!(!differ_harmlessly(&format!("{asm}\n!llvm.module.flags = !{{!7}}")));
        assert!(!differ_harmlessly("@a = constant c\", !srcloc !7\"\nload i64, ptr %0, !range !7"));
        assert_ne!(digest(b"ret void\n"), digest(b"ret void\nret void\n"));
    }
}
