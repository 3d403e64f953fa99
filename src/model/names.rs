//! Helpers for names that people type.

/// The valid name that `typed` most likely means, if one is close.
pub fn nearest<'a>(typed: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |name: &str| name.to_lowercase().replace(['-', '_'], "");
    // Comparing costs the product of the lengths, and no name is this long.
    let typed: String = fold(typed).chars().take(64).collect();
    valid
        .into_iter()
        .map(|name| {
            let folded = fold(name);
            let edits = strsim::normalized_damerau_levenshtein(&typed, &folded);
            let is_prefix = typed.len() > 2 && folded.starts_with(&typed);
            (if is_prefix { edits.max(0.6) } else { edits }, name)
        })
        .filter(|(score, _)| *score >= 0.5)
        .reduce(|best, next| if next.0 > best.0 { next } else { best })
        .map(|(_, name)| name)
}

/// "unknown engine `straem`; did you mean `stream`? Valid: ..."
pub fn unknown<'a>(what: &str, typed: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let mut names: Vec<&str> = Vec::new();
    for name in valid {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    let head = format!("unknown {what} `{}`", clip(typed, 80));
    let list = clip(&names.join(", "), 600);
    match nearest(typed, names.iter().copied()) {
        Some(name) => format!("{head}; did you mean `{name}`? Valid: {list}"),
        None if names.is_empty() => format!("{head}; there are none here"),
        None => format!("{head}. Valid: {list}"),
    }
}

/// Whether `model` holds `wanted` as whole words: "H200" is in "NVIDIA H200 NVL" but not in "GH200".
pub fn is_model(model: &str, wanted: &str) -> bool {
    let words = |text: &str| -> Vec<String> {
        text.split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .map(str::to_lowercase)
            .collect()
    };
    let (have, wanted) = (words(model), words(wanted));
    !wanted.is_empty() && wanted.iter().all(|word| have.contains(word))
}

/// Whether a plan or a baseline would read `text` as a template.
pub fn is_template(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

/// At most `most` characters of `text`, with a mark where it was cut.
pub fn clip(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// "1 job", "2 jobs".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_close_names() {
        let valid = ["thresholds", "timeout", "tags", "op"];
        assert_eq!(nearest("treshold", valid), Some("thresholds"));
        assert_eq!(nearest("Time-Out", valid), Some("timeout"));
        assert_eq!(nearest("ops", valid), Some("op"));
        assert_eq!(nearest("banana", valid), None);
    }

    #[test]
    fn models_match_by_whole_words() {
        assert!(is_model("NVIDIA H200", "h200"));
        assert!(is_model("NVIDIA A100-SXM4-80GB", "A100 80GB"));
        assert!(!is_model("NVIDIA GH200 480GB", "H200"));
        assert!(!is_model("NVIDIA H200", "H20"));
        assert!(!is_model("NVIDIA H200", ""));
    }
}
