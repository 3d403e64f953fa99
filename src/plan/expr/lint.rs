//! Mistakes that show in an expression's source. minijinja compares text with numbers without an
//! error: they are never equal, and `'8' > 10` holds.

use std::sync::LazyLock;

use regex::Regex;

use super::pattern;

pub const TEXT_AND_NUMBER: &str = "this compares text with a number; write numbers without quotes, sizes like `1 * GiB`, and `env.NAME | int`";

/// `env.NAME` with no filter after it.
const BARE_VARIABLE: &str = r"env\.\w+\s*(?:$|[^|\w\s]|\s\w)";

/// Whether it applies `<` or `>` to a quoted number or an environment variable, or `==` to an
/// environment variable and a number.
pub fn orders_text(source: &str) -> bool {
    static FOUND: LazyLock<Regex> = LazyLock::new(|| {
        let quoted = r#"[<>]=?\s*['"]\d|\d\s*[A-Za-z/]*['"]\s*[<>]"#;
        pattern(&format!(
            r"{quoted}|\benv\.\w+\s*([<>]|[=!]=\s*\d)|([<>]=?|\b\d+\s*[=!]=)\s*{BARE_VARIABLE}"
        ))
    });
    FOUND.is_match(source)
}

pub const PART_OF_A_MODEL: &str =
    "`gpu_model` is a whole name, like `NVIDIA H200`; write `'H200' in gpu_model`";

/// Whether it compares `gpu_model` with a single word, as in `gpu_model == 'H200'`. That works in
/// `match`, but no GPU's full name is one word.
pub fn equates_part_of_a_model(source: &str) -> bool {
    static FOUND: LazyLock<Regex> = LazyLock::new(|| {
        let word = r#"['"][\w-]+['"]"#;
        pattern(&format!(
            r"\bgpu_model\s*(?:[=!]=|in\s*\[)\s*{word}|{word}\s*[=!]=\s*gpu_model\s*(?:$|[^|\s]|\s\w)"
        ))
    });
    FOUND.is_match(source)
}

/// The names that it equates with quoted text or with an environment variable.
pub fn equated_with_text(source: &str) -> Vec<String> {
    static FOUND: LazyLock<Regex> = LazyLock::new(|| {
        let name_first =
            format!(r#"\b([A-Za-z_]\w*)\s*(?:[=!]=|\bin\s*\[)\s*(?:['"]|{BARE_VARIABLE})"#);
        pattern(&format!(
            r#"{name_first}|(?:['"]|\benv\.\w+)\s*[=!]=\s*([A-Za-z_]\w*)\s*(?:$|[^|~.\w\s]|\s\w)"#
        ))
    });
    let name = |found: regex::Captures| {
        found
            .get(1)
            .or(found.get(2))
            .filter(|name| !source[..name.start()].ends_with('.'))
            .map(|name| name.as_str().to_owned())
    };
    FOUND.captures_iter(source).filter_map(name).collect()
}

/// The operands of an expression that is as a whole `a and b and ...`, or else none.
pub fn conjuncts(source: &str) -> Vec<&str> {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[\[({})\]]|[\w.]+"#));
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0);
    for token in TOKEN.find_iter(source) {
        match (token.as_str(), depth) {
            ("(" | "[" | "{", _) => depth += 1,
            (")" | "]" | "}", _) => depth -= 1,
            ("or" | "if", 0) => return Vec::new(),
            ("and", 0) => {
                parts.push(&source[start..token.start()]);
                start = token.end();
            }
            _ => {}
        }
    }
    if start > 0 {
        parts.push(&source[start..]);
    }
    parts
}
