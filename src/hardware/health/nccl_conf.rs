//! The settings that NCCL takes from its configuration files.

use std::path::{Path, PathBuf};

use crate::model::Env;

/// `env`, with what NCCL adds to it: from the user's file first, and then from the one in `etc`.
/// As in NCCL, the first value of a variable counts.
pub fn with_defaults(env: &Env, etc: &Path) -> Env {
    let named = env.get("NCCL_CONF_FILE").filter(|path| !path.is_empty()).map(PathBuf::from);
    let users = named.or_else(|| Some(Path::new(env.get("HOME")?).join(".nccl.conf")));
    let files = users.into_iter().chain([etc.join("nccl.conf")]);
    let mut all = env.clone();
    for bytes in files.filter_map(|path| std::fs::read(path).ok()) {
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        for (name, value) in lines.filter_map(|line| line.split_once('=')) {
            all.entry(name.into()).or_insert_with(|| value.into());
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::health::write;

    #[test]
    fn the_environment_comes_before_the_users_file_and_that_before_the_systems() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        write(root, "nccl.conf", "#NCCL_D=etc\nNCCL_A=etc\nNCCL_B=etc\nNCCL_IB_HCA==mlx5_1\n");
        write(root, ".nccl.conf", "NCCL_A=home\nNCCL_B=home");
        write(root, "named.conf", "NCCL_B=named");
        let path = |name: &str| root.join(name).display().to_string();
        let mut env = Env::from([("HOME".into(), path("")), ("NCCL_A".into(), "env".into())]);
        let all = with_defaults(&env, root);
        assert_eq!(
            [&all["NCCL_A"], &all["NCCL_B"], &all["NCCL_IB_HCA"]],
            ["env", "home", "=mlx5_1"]
        );
        assert_eq!(all.len(), 4);
        env.insert("NCCL_CONF_FILE".into(), path("named.conf"));
        assert_eq!(with_defaults(&env, root)["NCCL_B"], "named");
    }
}
