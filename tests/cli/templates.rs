//! The CI templates, run on a repository whose merge request changes the speed of a program.

use std::process::Command;

use crate::support::*;

const PLAN: &str = r"suites:
  - name: copy
    engine: command
    with: { command: [cat, built], metrics: { bandwidth: { pattern: '(\S+)', unit: GB/s } } }
    thresholds: [{ bandwidth: { min: 50 GB/s } }]
";
const ACCEPTANCE: &str = "benchplan-reports/acceptance/junit.xml";
const REGRESSION: &str = "benchplan-reports/regression/junit.xml";
const SETTINGS: [(&str, &str); 3] = [
    ("BENCHPLAN_PLAN", "plan.yaml"),
    ("BENCHPLAN_BUILD", "cp speed built"),
    ("BENCHPLAN_REPEAT", "3"),
];

/// With these, three pairs cannot decide, and that passes.
const LENIENT: [(&str, &str); 3] = [
    ("BENCHPLAN_RUN_ARGS", "--only copy* --fail-fast --no-experiments"),
    ("BENCHPLAN_DIFF_ARGS", "--min-effect 3% --inconclusive pass"),
    ("BENCHPLAN_BUDGET", "1ms"),
];

/// `program` in the checkout, with no setting of the CI server that runs these tests.
fn in_checkout(site: &Site, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    let kept = std::env::vars_os().filter(|(name, _)| name == "PATH");
    command.current_dir(site.path("checkout")).env_clear().envs(kept);
    command.env("HOME", site.path("")).env("CUDA_VISIBLE_DEVICES", "");
    command.env("BENCHPLAN_NODE_SCOPE", site.path(""));
    command
}

fn finished(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let [out, err] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
    Ran { status: output.status.code().unwrap(), out, err }
}

fn git(site: &Site, line: &str) {
    let identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
    finished(in_checkout(site, "git").args(identity).args(line.split(' '))).exits(0);
}

/// A checkout of a branch on which the program has this speed, in GB/s. On `main` it has 100.
fn merge_request(speed: u32) -> Site {
    let site = Site::new();
    let template = std::fs::read(project("ci/benchplan.gitlab-ci.yml")).unwrap();
    site.write("checkout/ci/benchplan.gitlab-ci.yml", template);
    site.write("checkout/.gitlab-ci.yml", "include:\n  - local: ci/benchplan.gitlab-ci.yml\n");
    site.write("checkout/plan.yaml", PLAN);
    site.write("checkout/speed", "100");
    for line in ["init -b main", "add .", "commit -m first", "clone --bare . ../origin.git"] {
        git(&site, line);
    }
    git(&site, "remote add origin ../origin.git");
    site.write("checkout/speed", speed.to_string());
    for line in ["checkout -b change", "commit -a --allow-empty -m second"] {
        git(&site, line);
    }
    site
}

/// The failures and the cases of a JUnit file, by Python's junitparser.
fn read_back(site: &Site, name: &str) -> (usize, usize) {
    let script = "import sys, junitparser\n\
        cases = [case for suite in junitparser.JUnitXml.fromfile(sys.argv[1]) for case in suite]\n\
        print(sum(1 for case in cases if case.result and not case.is_skipped), len(cases))";
    let ran =
        finished(in_checkout(site, "/usr/bin/python3").args(["-c", script]).arg(site.path(name)));
    let (bad, all) = ran.exits(0).out.trim().split_once(' ').unwrap();
    let counts = (bad.parse().unwrap(), all.parse().unwrap());
    assert_eq!(counts, site.junit(name));
    counts
}

fn has_junitparser() -> bool {
    let found = Command::new("/usr/bin/python3").args(["-c", "import junitparser"]).status();
    needs("python3-junitparser", found.is_ok_and(|status| status.success()))
}

/// The program's path, unquoted.
fn program() -> String {
    shlex::split(&benchplan()).unwrap().remove(0)
}

fn assert_has_diff(site: &Site, reports: &str) {
    for name in ["diff.md", "diff.html"] {
        assert_has(
            site.read(&format!("{reports}/benchplan-reports/regression/{name}")),
            &["copy", "bandwidth fell 20%"],
        );
    }
}

#[test]
fn the_gitlab_template_gates_a_merge_request_and_always_publishes() {
    if !needs_programs(&["gitlab-ci-local", "rsync", "git"]) || !has_junitparser() {
        return;
    }
    let pipeline = |speed: u32, status: i32| {
        let (site, program) = (merge_request(speed), program());
        let mut command = in_checkout(&site, "gitlab-ci-local");
        command.args(["--shell-isolation", "--no-artifacts-to-source"]);
        let event = [
            ("BENCHPLAN", program.as_str()),
            ("CI_PIPELINE_SOURCE", "merge_request_event"),
            ("CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "main"),
        ];
        for (name, value) in SETTINGS.iter().chain(&event) {
            command.args(["--variable", &format!("{name}={value}")]);
        }
        // The job runs in a copy of the checkout, from which a relative path would not lead there.
        git(&site, &format!("remote set-url origin {}", site.path("origin.git").display()));
        finished(&mut command).exits(status);
        site
    };
    let artifacts = |job: &str| format!("checkout/.gitlab-ci-local/artifacts/benchplan-{job}");
    let [acceptance, regression] = [("acceptance", ACCEPTANCE), ("regression", REGRESSION)]
        .map(|(job, path)| format!("{}/{path}", artifacts(job)));

    let same = pipeline(100, 0);
    assert_eq!([&acceptance, &regression].map(|name| read_back(&same, name)), [(0, 1), (0, 2)]);
    assert_has(same.read(&acceptance.replace("junit.xml", "metrics.txt")), &["bandwidth"]);

    let slower = pipeline(80, 1);
    assert_eq!([&acceptance, &regression].map(|name| read_back(&slower, name)), [(0, 1), (1, 2)]);
    assert_has_diff(&slower, &artifacts("regression"));

    let too_slow = pipeline(20, 1);
    assert_eq!(read_back(&too_slow, &acceptance), (1, 1));
    assert_has(too_slow.read(&acceptance.replace("junit.xml", "report.md")), &["20 GB/s"]);
}

#[test]
fn the_jenkinsfile_gates_a_change_request_and_always_publishes() {
    if !needs_programs(&["groovy", "java", "git"]) || !has_junitparser() {
        return;
    }
    // Debian's groovy looks only for the Java of default-jre, unless it is told of another.
    let java = std::fs::canonicalize("/usr/bin/java").unwrap();
    let java_home = java.ancestors().nth(2).unwrap();
    let build = |site: &Site, more: &[(&str, &str)], status: i32| {
        let mut command = in_checkout(site, "groovy");
        command.args([project("tests/fakes/jenkins.groovy"), project("ci/Jenkinsfile")]);
        command.env("JAVA_HOME", java_home);
        command.envs(SETTINGS).env("BENCHPLAN", program()).env("CHANGE_TARGET", "main");
        let ran = finished(command.envs(more.iter().copied()));
        let published =
            ran.exits(status).out.lines().filter_map(|line| line.strip_prefix("published "));
        published.map(|name| read_back(site, &format!("checkout/{name}"))).collect::<Vec<_>>()
    };
    assert_eq!(build(&merge_request(80), &LENIENT, 0), [(0, 1), (0, 2)]);
    let site = merge_request(80);
    assert_eq!(build(&site, &[], 1), [(0, 1), (1, 2)]);
    assert_has_diff(&site, "checkout");

    // In the same workspace, where the reports of the build before must not be published again.
    site.write("checkout/plan.yaml", "suites: [");
    assert_eq!(build(&site, &[], 2), [(1, 1)]);
}
