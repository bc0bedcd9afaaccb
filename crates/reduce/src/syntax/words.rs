//! The reserved words of C++ and OpenCL, by the part that they play.

pub fn is_builtin_type(word: &str) -> bool {
    matches!(
        word,
        "void"
            | "bool"
            | "char"
            | "short"
            | "int"
            | "long"
            | "float"
            | "double"
            | "signed"
            | "unsigned"
            | "auto"
            | "wchar_t"
            | "_Float16"
            | "__fp16"
            | "__bf16"
            | "__int128"
            | "__int128_t"
            | "__uint128_t"
    )
}

/// A word that can be left out of a declaration, which then still parses.
pub fn is_specifier(word: &str) -> bool {
    matches!(
        word,
        "const"
            | "constexpr"
            | "consteval"
            | "volatile"
            | "static"
            | "inline"
            | "explicit"
            | "virtual"
            | "mutable"
            | "noexcept"
            | "typename"
            | "extern"
            | "friend"
            | "register"
            | "restrict"
            | "__restrict"
            | "__restrict__"
            | "__extension__"
            | "__inline"
            | "__inline__"
            | "__volatile__"
    )
}

/// A word whose parentheses hold no parameters.
pub fn takes_operand(word: &str) -> bool {
    matches!(
        word,
        "__attribute__"
            | "__attribute"
            | "__declspec"
            | "alignas"
            | "decltype"
            | "__decltype"
            | "typeof"
            | "__typeof"
            | "__typeof__"
            | "noexcept"
            | "throw"
            | "requires"
            | "__launch_bounds__"
            | "_BitInt"
    )
}

pub fn introduces_record(word: &str) -> bool {
    matches!(word, "struct" | "class" | "union" | "enum")
}

pub fn precedes_name(word: &str) -> bool {
    introduces_record(word)
        || is_specifier(word)
        || matches!(word, "using" | "namespace" | "concept")
}

pub fn is_keyword(word: &str) -> bool {
    is_builtin_type(word)
        || precedes_name(word)
        || takes_operand(word)
        || matches!(
            word,
            "if" | "else"
                | "for"
                | "while"
                | "do"
                | "switch"
                | "case"
                | "default"
                | "break"
                | "continue"
                | "return"
                | "goto"
                | "try"
                | "catch"
                | "new"
                | "delete"
                | "this"
                | "true"
                | "false"
                | "nullptr"
                | "sizeof"
                | "alignof"
                | "operator"
                | "template"
                | "typedef"
                | "public"
                | "private"
                | "protected"
                | "asm"
                | "__asm"
                | "__asm__"
                | "static_assert"
                | "static_cast"
                | "const_cast"
                | "reinterpret_cast"
                | "dynamic_cast"
                | "override"
                | "final"
        )
}
