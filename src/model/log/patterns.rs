//! Regular expressions for the lines of logs.

/// A regular expression that is compiled once.
macro_rules! pattern {
    ($pattern:expr) => {{
        static COMPILED: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($pattern).unwrap());
        &*COMPILED
    }};
}
pub(crate) use pattern;
