//! A scratch folder to run benchplan in, and ways to look at what it did.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub struct Site {
    folder: tempfile::TempDir,
    env: Vec<(String, String)>,
    /// The words that benchplan is started under.
    pub under: String,
}

pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

/// The checkout, which cargo makes the working directory.
pub fn project(path: &str) -> PathBuf {
    std::path::absolute(path).unwrap()
}

/// The binary just built, or the one that `BENCHPLAN` names, as a word of a command line.
pub fn benchplan() -> String {
    let path = std::env::var("BENCHPLAN").unwrap_or(env!("CARGO_BIN_EXE_benchplan").into());
    shlex::try_quote(&path).unwrap().into_owned()
}

/// Kills a process that may be gone already.
pub fn kill(pid: u32) {
    let _ = rustix::process::kill_process(
        rustix::process::Pid::from_raw(pid as i32).unwrap(),
        rustix::process::Signal::KILL,
    );
}

impl Site {
    /// GPUs are hidden, so that a test gives the same result on any machine.
    pub fn new() -> Self {
        Self::with_gpus().env("CUDA_VISIBLE_DEVICES", "")
    }

    pub fn with_gpus() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), env: Vec::new(), under: String::new() }
    }

    pub fn with_plan(text: &str) -> Self {
        let site = Self::new();
        site.write("plan.yaml", text);
        site
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.set(name, value);
        self
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.env.push((name.into(), value.into()));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// `line` is split as a shell would.
    pub fn command(&self, line: &str) -> Command {
        self.program(&format!("{} {} {line}", self.under, benchplan()))
    }

    /// Any program, in this site's folder and environment.
    pub fn program(&self, line: &str) -> Command {
        let words = shlex::split(line).unwrap();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(self.folder.path()).envs(self.env.clone());
        // Every process that it starts inherits this, which is how `processes` finds them.
        command.env("TEST_SITE", self.folder.path());
        // Tests run side by side, and must not find each other's runs.
        command.env("BENCHPLAN_NODE_SCOPE", self.folder.path());
        command
    }

    /// Runs to the end, and checks that nothing is left running.
    pub fn run(&self, line: &str) -> Ran {
        let output = self.command(line).output().unwrap();
        if !self.under.is_empty() {
            // A launcher's daemons take a moment.
            self.await_quiet();
        }
        assert_eq!(self.processes(), [], "left behind by {line}");
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
        Ran {
            status: output.status.code().unwrap(),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }

    /// Runs `plan.yaml` into `out`, checks the status and the JUnit file, and gives the JSON report.
    pub fn judged(&self, flags: &str, status: i32) -> Value {
        let _ = std::fs::remove_dir_all(self.path("out"));
        let report =
            self.run(&format!("run plan.yaml --out out --format json {flags}")).json(status);
        assert_eq!(
            self.junit("out/junit.xml").0 > 0,
            status != 0,
            "the JUnit file disagrees with status {status}"
        );
        report
    }

    pub fn spawn(&self, line: &str) -> Child {
        self.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    }

    /// The live processes that benchplan started here, each with its first argument.
    pub fn processes(&self) -> Vec<(u32, String)> {
        let mark = format!("TEST_SITE={}\0", self.folder.path().display());
        let ours = |entry: std::fs::DirEntry| {
            let read = |name: &str| {
                std::fs::read(entry.path().join(name))
                    .ok()
                    .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            };
            read("environ").filter(|environ| environ.contains(&mark))?;
            Some((
                entry.file_name().to_str()?.parse().ok()?,
                read("cmdline")?.split('\0').nth(1)?.to_owned(),
            ))
        };
        std::fs::read_dir("/proc").unwrap().flatten().filter_map(ours).collect()
    }

    /// Waits until nothing runs, and names what does if that never happens.
    #[track_caller]
    pub fn await_quiet(&self) {
        let began = Instant::now();
        while !self.processes().is_empty() {
            assert!(
                began.elapsed() < Duration::from_secs(40),
                "left behind: {:?}",
                self.processes()
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn kill_all(&self) {
        self.processes().into_iter().for_each(|(pid, _)| kill(pid));
    }

    pub fn process(&self, argument: &str) -> u32 {
        self.processes().into_iter().find(|(_, own)| own == argument).unwrap().0
    }

    /// Checks a JUnit file, and gives its counts of bad cases and of all cases.
    pub fn junit(&self, name: &str) -> (usize, usize) {
        let text = self.read(name);
        let document = roxmltree::Document::parse(&text).unwrap();
        if let Some(schema) = test_data("junit-10.xsd").filter(|_| needs_programs(&["xmllint"])) {
            let checked = Command::new("xmllint")
                .args(["--noout", "--schema"])
                .arg(schema)
                .arg(self.path(name))
                .output();
            let checked = checked.unwrap();
            assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
        }
        let count = |tags: &[&str]| {
            document.descendants().filter(|node| tags.contains(&node.tag_name().name())).count()
        };
        (count(&["failure", "error"]), count(&["testcase"]))
    }

    /// Compiles a C file of `tests/fakes` into a shared library here.
    pub fn library(&self, source: &str, name: &str, links: &[&str]) -> String {
        let source = project("tests/fakes").join(source);
        assert!(
            Command::new("cc")
                .args(["-shared", "-fPIC", "-o"])
                .arg(self.path(name))
                .arg(source)
                .args(links)
                .status()
                .unwrap()
                .success()
        );
        self.path(name).display().to_string()
    }
}

/// A file of other projects' data, from the folder that `BENCHPLAN_TEST_DATA` names.
pub fn test_data(name: &str) -> Option<PathBuf> {
    let Some(folder) = std::env::var_os("BENCHPLAN_TEST_DATA") else {
        use std::io::Write;
        static ONCE: std::sync::Once = std::sync::Once::new();
        // Past the harness, which would hide it.
        ONCE.call_once(|| {
            let said = format!("\nNOT CHECKED: what needs BENCHPLAN_TEST_DATA, as {name}\n");
            std::io::stderr().write_all(said.as_bytes()).unwrap()
        });
        return None;
    };
    let path = std::path::absolute(Path::new(&folder).join(name)).unwrap();
    assert!(path.exists(), "{} is missing", path.display());
    Some(path)
}

impl Ran {
    #[track_caller]
    pub fn exits(&self, status: i32) -> &Self {
        assert_eq!(self.status, status, "\n{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn json(&self, status: i32) -> Value {
        serde_json::from_str(&self.exits(status).out).unwrap()
    }
}

pub fn jobs(report: &Value) -> &[Value] {
    report["jobs"].as_array().unwrap()
}

pub fn node_states(report: &Value) -> Vec<&str> {
    let nodes = report["nodes"].as_array().unwrap();
    nodes.iter().map(|node| node["state"].as_str().unwrap()).collect()
}

pub fn each<'a>(report: &'a Value, field: &str) -> Vec<&'a str> {
    jobs(report).iter().map(|job| job[field].as_str().unwrap_or("")).collect()
}

#[track_caller]
pub fn assert_has(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

/// Waits for something that must happen. The deadline only keeps a broken test from hanging.
#[track_caller]
pub fn eventually(what: &str, mut happened: impl FnMut() -> bool) {
    let began = Instant::now();
    while !happened() {
        assert!(began.elapsed() < Duration::from_secs(120), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn signal(pid: u32, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid as i32).unwrap(), signal)
        .unwrap();
}

/// A suite that runs a shell script, with more of its keys as flow YAML.
pub fn script(name: &str, script: &str, more: &str) -> String {
    format!(
        "  - {{ name: {name}, engine: command, with: {{ command: [sh, -c, {}] }}, {more} }}\n",
        Value::from(script)
    )
}

/// A suite whose script's output holds `bandwidth` in GB/s.
pub fn speed(name: &str, script: &str, more: &str) -> String {
    let metrics = r"metrics: { bandwidth: { pattern: '(\S+)$', unit: GB/s } }";
    format!(
        "  - {{ name: {name}, engine: command, with: {{ command: [sh, -c, {}], {metrics} }}, {more} }}\n",
        Value::from(script)
    )
}

pub fn suites(all: &[String]) -> String {
    format!("suites:\n{}", all.concat())
}

/// What `ci/quick` leaves out even if it is there: root, servers, virtual machines, CI runners, and
/// the MPI workers, which it does not build again.
fn is_left_out(part: &str) -> bool {
    const SLOW: [&str; 6] =
        ["root", "sshd", "slurmctld", "qemu-system-x86_64", "gitlab-ci-local", "groovy"];
    SLOW.contains(&part) || part.starts_with("benchplan-mpi")
}

/// Whether a part that a test needs is there. If not, the test says so, and in CI it fails, unless
/// `ci/quick` runs it.
pub fn needs(part: &str, is_there: bool) -> bool {
    use std::io::Write;
    let is_quick = std::env::var_os("BENCHPLAN_QUICK").is_some();
    let is_there = is_there && !(is_quick && is_left_out(part));
    if !is_there {
        let is_required = std::env::var_os("CI").is_some() && !is_quick;
        assert!(!is_required, "{part} is missing: ci/test installs it");
        // Past the harness, which would hide it.
        std::io::stderr()
            .write_all(format!("\nNOT CHECKED: what needs {part}\n").as_bytes())
            .unwrap();
    }
    is_there
}

/// As `needs`, for programs on the path.
pub fn needs_programs(programs: &[&str]) -> bool {
    let path = std::env::var_os("PATH").unwrap();
    let is_there =
        |program: &str| std::env::split_paths(&path).any(|folder| folder.join(program).exists());
    programs.iter().all(|program| needs(program, is_there(program)))
}
