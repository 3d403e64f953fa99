//! Where a worker runs when its side of an `ab` has a directory of its own.

use std::io;
use std::path::Path;

use crate::model::Env;

/// `directory`, if this node has it. Otherwise it is the root, where a job that needs no file of its
/// side runs as well, and one that names such a file fails to find it.
///
/// A search path would fall back on the system's files without a word, and both sides would then
/// measure the same thing. So a relative one is an error.
pub fn on_this_node<'a>(directory: &'a str, variables: [&Env; 2]) -> io::Result<&'a Path> {
    if Path::new(directory).is_dir() {
        return Ok(Path::new(directory));
    }
    let is_relative = |entry: &str| !entry.is_empty() && !entry.starts_with('/');
    let is_search_path = |name: &str| name.ends_with("PATH") || name == "LD_PRELOAD";
    let mut all = variables.into_iter().flatten();
    match all.find(|(name, value)| is_search_path(name) && value.split(':').any(is_relative)) {
        Some((name, _)) => Err(io::Error::other(format!(
            "this node has no directory {directory}, to which {name} is relative"
        ))),
        None => Ok(Path::new("/")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_directory_is_an_error_only_where_it_could_go_unnoticed() {
        let place = |directory: &str, path: &str| {
            let env = Env::from([("LD_LIBRARY_PATH".into(), path.into())]);
            on_this_node(directory, [&Env::new(), &env]).map(Path::to_owned).ok()
        };
        assert_eq!(place("/proc", "build/lib"), Some("/proc".into()));
        assert_eq!(place("/proc/absent", "/opt/lib:"), Some("/".into()));
        assert_eq!(place("/proc/absent", "/opt/lib:build/lib"), None);
    }
}
