//! The examples in the README and under `docs/`.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

fn pages() -> Vec<(String, String)> {
    let docs = std::fs::read_dir(project("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.chain([project("README.md")])
        .filter(|path| path.extension().is_some_and(|own| own == "md"))
        .map(|path| (path.display().to_string(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

/// A page's commands, in order: those of its code blocks, and the whole `bench` lines of its tables.
fn commands(page: &str) -> Vec<String> {
    let in_table = regex::Regex::new(r"\| `(bench \w+( --\S+ [^-`\s]+)+)`").unwrap();
    let (mut found, mut is_fenced) = (Vec::new(), false);
    for line in page.replace("\\\n", "").lines() {
        is_fenced ^= line.starts_with("```");
        if (is_fenced || line.starts_with("    ")) && line.trim().starts_with("benchplan ") {
            found.push(line.trim().to_owned());
        }
        found.extend(in_table.captures_iter(line).map(|cell| format!("benchplan {}", &cell[1])));
    }
    found
}

/// A folder with the files and runs that the examples name. Its `ssh` reaches no host.
fn stage() -> Site {
    let mut site = Site::new();
    let fixture = |name: &str| std::fs::read(project("fixtures").join(name)).unwrap();
    let runs = "runs/RUN runs/before runs/after last-year old1 old2 old3 new1 new2 new3 monday tuesday wednesday";
    site.write("PLAN.yaml", suites(&[speed("copy", "echo 50", "")]));
    for run in runs.split(' ').chain(["DIR"]) {
        site.run(&format!("run PLAN.yaml --out {run}")).exits(0);
    }
    site.write("vendor/all-gather.log", fixture("logs/nccl-tests-all-gather.log"));
    site.write("slurm-4711.out", fixture("logs/nccl-tests-one-rank.log"));
    site.write("gpu-stream.txt", fixture("logs/gpu-benches.txt"));
    site.write("FILE", "1 1 (C0->C0->C0)\n");
    site.write("floors.yaml", "limits: [{ busbw: { min: 1 GB/s } }]");
    site.write(
        "accept.yaml",
        "suites: [{ name: sum, engine: nccl, with: { placement: all-gpus } }]",
    );
    site.write("vendor-topo.xml", site.run("topo --format json").out);
    site.write("topology.conf", "SwitchName=leaf Nodes=gpu[01-64]\n");
    site.write("bin/ssh", "#!/bin/sh\necho no route >&2\nexit 255\n");
    std::fs::set_permissions(site.path("bin/ssh"), PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", site.path("bin").display(), std::env::var("PATH").unwrap());
    site.set("PATH", &path);
    site
}

/// The exit statuses of the examples that cannot pass on the stage, by words that they contain. The
/// first entry that fits decides, and every other example must exit 0.
const OTHER_STATUSES: &[(&str, i32)] = &[
    // No host answers.
    ("--hosts", 3),
    // There is no GPU.
    ("run h200", 3),
    ("bench nccl", 3),
    ("bench burn", 3),
];

fn expected_status(line: &str) -> i32 {
    let command = line.split(" # ").next().unwrap();
    let entry = OTHER_STATUSES.iter().find(|(words, _)| command.contains(words));
    entry.map_or(0, |(_, status)| *status)
}

#[test]
fn the_commands_in_the_docs_exit_as_expected() {
    let (mut count, mut surprises) = (0, Vec::new());
    for (path, page) in pages().into_iter().filter(|(_, page)| !commands(page).is_empty()) {
        let site = stage();
        for line in commands(&page) {
            // A burn-in would load this machine for hours, so it is only planned.
            let typed = line
                .replacen("benchplan", &benchplan(), 1)
                .replace("run burn-in", "plan burn-in")
                .replace("run PLAN", "run PLAN.yaml")
                .replace("/etc/slurm/", "");
            let ran = site.program("sh -c").arg(typed).output().unwrap();
            let expected = expected_status(&line);
            if ran.status.code() != Some(expected) {
                let printed = [ran.stderr, ran.stdout].concat();
                let printed = String::from_utf8_lossy(&printed);
                let last_line = printed.lines().last().unwrap_or("");
                surprises
                    .push(format!("{path}: {line}: {}, not {expected}: {last_line}", ran.status));
            }
            count += 1;
        }
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
    assert!(count >= 40, "only {count} commands were found");
}

#[test]
fn the_plans_in_the_docs_are_valid() {
    let site = Site::new();
    site.run("init h200").exits(0);
    let mut count = 0;
    for (_, page) in pages() {
        for block in page.split("```yaml\n").skip(1).filter(|block| block.starts_with("version:")) {
            site.write("example.yaml", block.split("```").next().unwrap());
            site.run("check example.yaml").exits(0);
            count += 1;
        }
    }
    assert!(count >= 3);
}

#[test]
fn the_links_in_the_docs_lead_somewhere() {
    let link = regex::Regex::new(r"\]\(([\w./-]*)(?:#([\w-]+))?\)").unwrap();
    for (path, page) in pages() {
        for found in link.captures_iter(&page) {
            let target = match &found[1] {
                "" => path.clone().into(),
                file => std::path::Path::new(&path).with_file_name(file),
            };
            assert!(target.exists(), "{path}: {}", &found[0]);
            let Some(anchor) = found.get(2) else { continue };
            let is_it = |heading: &str| {
                let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
                words.replace(|c: char| !c.is_alphanumeric() && c != '-', "") == anchor.as_str()
            };
            let text = std::fs::read_to_string(target).unwrap();
            assert!(
                text.lines().filter(|line| line.starts_with('#')).any(is_it),
                "{path}: {}",
                &found[0]
            );
        }
    }
}
