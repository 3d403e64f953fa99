//! The source stays easy to find one's way in: no import circles, and one meaning for each type name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::support::*;

/// A module or an item, as `["plan", "schedule"]`.
type ItemPath = Vec<String>;

struct SourceFile {
    /// Without comments, strings, unit tests and `use` statements.
    code: String,
    /// What its `use` statements name.
    imports: Vec<ItemPath>,
    /// The names of the items that it defines.
    items: BTreeSet<String>,
}

/// The files of a crate, by their modules.
struct SourceTree(BTreeMap<ItemPath, SourceFile>);

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).unwrap()
}

fn split_path(path: &str) -> ItemPath {
    path.split("::").filter(|name| *name != "self").map(String::from).collect()
}

/// `a::{b, c::{d as e}}` as `a::b` and `a::c::d`.
fn flatten_use(tree: &str) -> Vec<ItemPath> {
    static NOISE: LazyLock<Regex> = LazyLock::new(|| regex(r"\s+as\s+\w+|\s"));
    static GROUP: LazyLock<Regex> = LazyLock::new(|| regex(r"([\w:]*)\{([^{}]*)\}"));
    let mut tree = NOISE.replace_all(tree, "").into_owned();
    while tree.contains('{') {
        let distribute = |group: &Captures| {
            let members = group[2].split(',').filter(|member| !member.is_empty());
            members.map(|member| format!("{}{member}", &group[1])).collect::<Vec<_>>().join(",")
        };
        tree = GROUP.replace_all(&tree, distribute).into_owned();
    }
    tree.split(',').map(split_path).collect()
}

impl SourceFile {
    fn parse(text: &str) -> Self {
        static NOT_CODE: LazyLock<Regex> = LazyLock::new(|| {
            regex(r##"(?s)//[^\n]*|r#".*?"#|\br"[^"]*"|'(?:\\.|[^\\'])'|"(?:\\.|[^"\\])*""##)
        });
        static USE: LazyLock<Regex> = LazyLock::new(|| regex(r"\buse ([^;<]*);"));
        static ITEM: LazyLock<Regex> = LazyLock::new(|| {
            regex(r"(?m)(?:\b(?:struct|enum|trait)|^[a-z() ]*\b(?:type|fn|const|static)) (\w+)")
        });
        let without_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let code = NOT_CODE.replace_all(without_tests, "");
        let imports = USE.captures_iter(&code).flat_map(|found| flatten_use(&found[1])).collect();
        let code = USE.replace_all(&code, "").into_owned();
        let items = ITEM.captures_iter(&code).map(|found| found[1].to_owned()).collect();
        Self { code, imports, items }
    }

    /// Its imports, and the paths that its code spells out.
    fn paths_used(&self) -> impl Iterator<Item = ItemPath> {
        static PATH: LazyLock<Regex> = LazyLock::new(|| regex(r"\b[a-z_]\w*(?:::\w+)+"));
        let spelt_out = PATH.find_iter(&self.code).map(|path| split_path(path.as_str()));
        self.imports.iter().cloned().chain(spelt_out)
    }

    /// Associated types, such as `type Err`, are indented and are left out.
    fn type_names(&self) -> impl Iterator<Item = &str> {
        static TYPE: LazyLock<Regex> = LazyLock::new(|| {
            regex(r"(?m)(?:\b(?:struct|enum|union|trait)|^(?:pub(?:\(\w+\))? )?type) ([A-Z]\w*)")
        });
        TYPE.captures_iter(&self.code).map(|found| found.get(1).unwrap().as_str())
    }
}

impl SourceTree {
    /// The library, without its tests.
    fn of_project() -> Self {
        let mut tree = Self(BTreeMap::new());
        tree.add_folder(&project("src"), Vec::new());
        tree
    }

    fn add_folder(&mut self, folder: &Path, module: ItemPath) {
        for entry in std::fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let module = match path.file_stem().unwrap().to_str().unwrap() {
                "tests" | "bin" | "main" => continue,
                "mod" | "lib" => module.clone(),
                name => [&module[..], &[name.to_owned()]].concat(),
            };
            if path.is_dir() {
                self.add_folder(&path, module);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                self.0.insert(module, SourceFile::parse(&std::fs::read_to_string(path).unwrap()));
            }
        }
    }

    /// The module that defines what `path` means in `module`. `None` for another crate's item.
    fn resolve(&self, module: &[String], path: &[String], depth: u32) -> Option<ItemPath> {
        let file = self.0.get(module).filter(|_| depth < 20)?;
        let Some((first, rest)) = path.split_first() else { return Some(module.to_vec()) };
        let child = [module, &path[..1]].concat();
        match first.as_str() {
            "crate" => self.resolve(&[], rest, depth + 1),
            "super" => self.resolve(module.split_last()?.1, rest, depth + 1),
            "*" => Some(module.to_vec()),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest, depth + 1),
            _ if file.items.contains(first) => Some(module.to_vec()),
            _ => file.imports.iter().find_map(|import| match import.split_last()? {
                (name, [_, ..]) if name == first => {
                    self.resolve(module, &[import, rest].concat(), depth + 1)
                }
                (name, from) if name == "*" && first.starts_with(char::is_uppercase) => {
                    self.resolve(module, &[from, path].concat(), depth + 1)
                }
                _ => None,
            }),
        }
    }

    /// For each module, the siblings that it uses. A module and the files below it count as one:
    /// they share private items, and a parent and its children use each other by design.
    fn uses(&self) -> BTreeMap<ItemPath, BTreeSet<ItemPath>> {
        let mut uses: BTreeMap<ItemPath, BTreeSet<ItemPath>> = BTreeMap::new();
        for (user, file) in &self.0 {
            for used in file.paths_used().filter_map(|path| self.resolve(user, &path, 0)) {
                if let Some(fork) = user.iter().zip(&used).position(|(a, b)| a != b) {
                    uses.entry(user[..=fork].to_vec()).or_default().insert(used[..=fork].to_vec());
                }
            }
        }
        uses
    }

    /// "a uses b", for each use that is part of a circle.
    fn circles(&self) -> Vec<String> {
        let uses = self.uses();
        let leads_to = |from: &ItemPath, to: &ItemPath| {
            let (mut seen, mut to_visit) = (BTreeSet::new(), vec![from]);
            while let Some(module) = to_visit.pop() {
                to_visit.extend(
                    uses.get(module).into_iter().flatten().filter(|next| seen.insert(*next)),
                );
            }
            seen.contains(to)
        };
        let mut circles = Vec::new();
        for (user, all_used) in &uses {
            for used in all_used.iter().filter(|used| leads_to(used, user)) {
                circles.push(format!("{} uses {}", user.join("::"), used.join("::")));
            }
        }
        circles
    }

    /// "Name: a, b", for each name that several types have.
    fn shared_type_names(&self) -> Vec<String> {
        let mut modules: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for (module, file) in &self.0 {
            for name in file.type_names() {
                modules.entry(name).or_default().push(module.join("::"));
            }
        }
        // A module's own `Result` alias is a Rust convention.
        modules.retain(|name, modules| modules.len() > 1 && *name != "Result");
        modules.iter().map(|(name, modules)| format!("{name}: {}", modules.join(", "))).collect()
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let circles = SourceTree::of_project().circles();
    assert!(
        circles.is_empty(),
        "move what these share to a file of its own:\n{}",
        circles.join("\n")
    );
}

#[test]
fn no_two_types_share_a_name() {
    let shared = SourceTree::of_project().shared_type_names();
    assert!(shared.is_empty(), "give these more specific names:\n{}", shared.join("\n"));
}

#[test]
fn a_circle_is_found_through_a_re_export_and_a_submodule() {
    let files = [
        ("", "pub use a::*;"),
        ("a", "use crate::{b::{self, inner}};\npub struct Thing(inner::Other);"),
        ("b", "use super::c::helper;\n// struct Thing"),
        ("b::inner", "pub struct Other(crate::Thing);"),
        ("c", "pub fn helper() {}\nenum Other {}"),
    ];
    let parse = |(module, text): (&str, &str)| {
        (if module.is_empty() { Vec::new() } else { split_path(module) }, SourceFile::parse(text))
    };
    let tree = SourceTree(files.map(parse).into());
    assert_eq!(tree.circles(), ["a uses b", "b uses a"]);
    assert_eq!(tree.shared_type_names(), ["Other: b::inner, c"]);
}
