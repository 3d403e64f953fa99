//! `dcgmi diag`, as a table or as JSON. Each result of a test is a job that passed, failed or was skipped.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::json_values::{items, whole};
use super::test::{MAX_DEVICES, RowPlace, mismatch};
use super::text::{LogLine, pattern, slug};
use super::{Hints, ResultRow, ToolRun};
use crate::catalog::command::Tool;
use crate::model::names::clip;
use crate::model::{Dimension, EngineError, EngineErrorKind};

pub const SIGNATURE: &str = r"^\| Diagnostic \| Result \|$";

/// The table breaks a message after this many characters, within a word too.
const CELL_WIDTH: usize = 45;

#[derive(Clone, Copy, PartialEq)]
enum DcgmStatus {
    Pass,
    Warn,
    Fail,
    Skip,
}

#[derive(Clone)]
struct DcgmResult {
    line: usize,
    category: String,
    test: String,
    /// `None` for all GPUs, and for CPUs.
    gpu: Option<u32>,
    status: DcgmStatus,
    /// The status as it was printed.
    printed: String,
    warnings: Vec<String>,
}

fn status(word: &str) -> Option<DcgmStatus> {
    match word.to_lowercase().as_str() {
        "pass" => Some(DcgmStatus::Pass),
        "warn" => Some(DcgmStatus::Warn),
        "fail" => Some(DcgmStatus::Fail),
        "skip" | "not run" => Some(DcgmStatus::Skip),
        _ => None,
    }
}

fn gpus_in(list: &str) -> Vec<Option<u32>> {
    let numbers = list.split([',', ' ']).filter_map(|word| word.parse().ok());
    let gpus: Vec<_> = numbers.filter(|gpu| *gpu < MAX_DEVICES).map(Some).collect();
    if gpus.is_empty() { vec![None] } else { gpus }
}

pub fn parse(lines: &[LogLine], _: &Hints) -> Vec<ToolRun> {
    let is_header = |line: &LogLine| pattern!(SIGNATURE).is_match(&line.text);
    let tables = lines.chunk_by(|_, next| !is_header(next));
    tables.filter(|table| is_header(&table[0])).map(from_table).collect()
}

fn from_table(lines: &[LogLine]) -> ToolRun {
    let mut run = ToolRun::new(Tool::Dcgm, lines[0].number);
    let (mut results, mut category) = (Vec::<DcgmResult>::new(), String::new());
    // Each warning with the results that were read before it.
    let mut warnings = Vec::<(usize, String)>::new();
    let (mut label, mut is_closed, mut was_full) = ("", false, false);
    for line in &lines[1..] {
        let text = line.text.as_str();
        if pattern!(r"^\+-+\+-+\+$").is_match(text) {
            is_closed = true;
            break;
        } else if let Some(found) = pattern!(r"^[|+]-+ (\w+) -+\+").captures(text) {
            category = found[1].to_owned();
        }
        let Some(cells) = pattern!(r"^\| ?([^|]*?) ?\| ?(.*?) ?\|$").captures(text) else {
            continue;
        };
        let [name, cell] = cells.extract().1;
        let verdict = pattern!(
            r"^(?:(\w+?)([0-9]+): )?(Pass|Warn|Fail|Skip|Not Run)(?: - (?:All|GPUs?: ([0-9, ]*)))?$"
        );
        label = if name.is_empty() { label } else { name };
        let is_message = label.starts_with("Warning")
            || label.starts_with("Info") && label != "Inforom"
            || label == "Error";
        if let Some(found) = verdict.captures(cell) {
            let test = if name.is_empty() {
                results.last().map(|last| last.test.clone())
            } else {
                Some(slug(name))
            };
            let gpus = found.get(4).or(found.get(2).filter(|_| &found[1] == "GPU"));
            let (Some(test), Some(status)) = (test, status(&found[3])) else { continue };
            results.extend(gpus_in(gpus.map_or("", |gpus| gpus.as_str())).into_iter().map(|gpu| {
                DcgmResult {
                    line: line.number,
                    category: category.clone(),
                    test: test.clone(),
                    gpu,
                    status,
                    printed: cell.into(),
                    warnings: Vec::new(),
                }
            }));
        } else if label == "Driver Version Detected" {
            run.hosts[0].driver = Some(cell.into());
        } else if !is_message && category != "Metadata" {
            run.unreadable(line);
        } else if is_message && !label.starts_with("Info") {
            match warnings.last_mut().filter(|_| name.is_empty()) {
                Some((_, begun)) => *begun += &format!("{}{cell}", if was_full { "" } else { " " }),
                None => warnings.push((results.len(), cell.into())),
            }
            was_full = cell.len() >= CELL_WIDTH;
        }
    }
    for (before, warning) in warnings {
        attach(&mut results[..before], warning);
    }
    if !is_closed {
        run.add_error("the table has no closing rule: the log is cut short, or the run died");
    }
    finish(run, results)
}

/// Gives a warning to the result of the last test that it is about.
fn attach(results: &mut [DcgmResult], warning: String) {
    let Some(own) = results.chunk_by_mut(|a, b| a.test == b.test).next_back() else { return };
    let named =
        pattern!(r"GPU ?([0-9]+)").captures(&warning).and_then(|found| found[1].parse().ok());
    let is_bad = |result: &DcgmResult| matches!(result.status, DcgmStatus::Fail | DcgmStatus::Warn);
    let fitting = own.iter_mut().max_by_key(|result| (is_bad(result), result.gpu == named));
    fitting.expect("a chunk is not empty").warnings.push(warning);
}

/// The runs of one document, which has several with `--iterations`.
pub fn from_json(document: &Json, line: usize) -> Vec<ToolRun> {
    let iterations = items(&document["iterations"]);
    if !iterations.is_empty() {
        return iterations.iter().flat_map(|one| from_json(one, line)).collect();
    }
    let mut run = ToolRun::new(Tool::Dcgm, line);
    let diagnostic = document.get("DCGM Diagnostic").unwrap_or(&document["DCGM GPU Diagnostic"]);
    let drivers =
        [&document["metadata"], document].map(|part| part["Driver Version Detected"].as_str());
    run.hosts[0].driver = drivers.into_iter().flatten().next().map(Into::into);
    if let Some(error) = diagnostic["runtime_error"].as_str() {
        run.add_error(format!("DCGM could not run: {}", clip(error, 300)));
    }
    let mut results = Vec::new();
    for category in items(&diagnostic["test_categories"]) {
        for test in items(&category["tests"]) {
            let name = slug(test["name"].as_str().unwrap_or("unknown"));
            let count = results.len();
            for result in test.get("test_summary").into_iter().chain(items(&test["results"])) {
                let printed = result["status"].as_str().unwrap_or("");
                let Some(status) = status(printed) else {
                    run.add_error(format!("{name} has the status `{}`", clip(printed, 80)));
                    continue;
                };
                results.extend(json_gpus(result).into_iter().map(|gpu| DcgmResult {
                    line,
                    category: category["category"].as_str().unwrap_or("").into(),
                    test: name.clone(),
                    gpu,
                    status,
                    printed: printed.into(),
                    warnings: json_warnings(&result["warnings"]),
                }));
            }
            if results.len() == count {
                run.add_error(format!("{name} has no result"));
            }
        }
    }
    vec![finish(run, results)]
}

fn json_gpus(result: &Json) -> Vec<Option<u32>> {
    let entity = result.get("entity_id").filter(|_| result["entity_group"] == "GPU");
    let named = entity.or(result.get("gpu_id")).or(result.get("gpu_ids")).unwrap_or(&Json::Null);
    gpus_in(&whole(named).map_or(named.as_str().unwrap_or("").into(), |gpu| gpu.to_string()))
}

/// Releases give one text, a list of texts, or a list of records.
fn json_warnings(value: &Json) -> Vec<String> {
    match value {
        Json::String(text) => vec![text.split_whitespace().collect::<Vec<_>>().join(" ")],
        Json::Array(all) => all.iter().flat_map(json_warnings).collect(),
        Json::Object(_) => json_warnings(value.get("warning").unwrap_or(&value["warnings"])),
        _ => Vec::new(),
    }
}

fn finish(mut run: ToolRun, results: Vec<DcgmResult>) -> ToolRun {
    if let Some(why) = untested(&results) {
        run.add_error(why);
    } else if !results.is_empty() && results.iter().all(|result| result.category == "Deployment") {
        run.note("DCGM checked only the software; its tests of the hardware begin at level 2");
    }
    for test in results.chunk_by(|a, b| a.test == b.test) {
        for result in without_summary(test) {
            if let (DcgmStatus::Pass | DcgmStatus::Warn, [warning, ..]) =
                (result.status, &result.warnings[..])
            {
                run.note(format!("DCGM warns in its test {}: {}", result.test, clip(warning, 200)));
            }
            run.rows.push(result.row());
        }
    }
    run
}

/// DCGM 4 sums a test up before it lists the GPUs. That is left out if one of them says the same.
fn without_summary(test: &[DcgmResult]) -> Vec<DcgmResult> {
    let mut results = test.to_vec();
    if let [summary, each @ ..] = &mut results[..]
        && summary.gpu.is_none()
        && let Some(same) = each.iter_mut().find(|result| result.status == summary.status)
    {
        same.warnings.append(&mut summary.warnings);
        results.remove(0);
    }
    results
}

/// Why the run proves nothing of some GPU's hardware, though no test failed.
fn untested(results: &[DcgmResult]) -> Option<String> {
    if results.iter().any(|result| result.status == DcgmStatus::Fail) {
        return None;
    }
    let within = |categories: &[&str]| -> Vec<&DcgmResult> {
        results.iter().filter(|result| categories.contains(&result.category.as_str())).collect()
    };
    let tests = [within(&["Hardware", "Stress"]), within(&["Integration"])];
    let tests = tests.into_iter().find(|tests| !tests.is_empty())?;
    let gpus: BTreeSet<Option<u32>> = tests.iter().map(|result| result.gpu).collect();
    gpus.into_iter().find_map(|gpu| {
        // A GPU's own result of a test stands above the one for all.
        let of_each_test = tests.chunk_by(|a, b| a.test == b.test).flat_map(|test| {
            let has_own = test.iter().any(|result| result.gpu == gpu);
            test.iter().filter(move |result| gpu.is_none() || result.gpu == gpu.filter(|_| has_own))
        });
        let own: Vec<_> = of_each_test.collect();
        let first =
            own.first().filter(|_| own.iter().all(|result| result.status == DcgmStatus::Skip))?;
        Some(format!(
            "DCGM skipped every test of the hardware{}, as {} on line {}: `{}`",
            gpu.map_or(String::new(), |gpu| format!(" on GPU {gpu}")),
            first.test,
            first.line,
            first.printed
        ))
    })
}

impl DcgmResult {
    fn row(&self) -> ResultRow {
        let mut row = ResultRow::new(self.line, self.gpu.map_or(RowPlace::Host, RowPlace::Gpu));
        row.axis("test", self.test.as_str());
        row.set_program(Tool::Dcgm, "dcgmi");
        let on_gpu = self.gpu.map_or(String::new(), |gpu| format!(" on GPU {gpu}"));
        let warnings: Vec<String> =
            self.warnings.iter().take(8).map(|text| clip(text, 300)).collect();
        let error = |kind, what: &str| {
            let colon = if warnings.is_empty() { "" } else { ": " };
            let message =
                format!("DCGM's test {} {what}{on_gpu}{colon}{}", self.test, warnings.join("\n"));
            Some(EngineError::new(kind, message))
        };
        // Where the table broke a message, a space may be lost.
        let says = |pattern: &regex::Regex, text: &str| pattern.is_match(&text.replace(' ', ""));
        let own_fault = pattern!("internalerror|Couldn'tallocate|MCUTIL|graphicscontexts");
        let wrong_data =
            pattern!("faultymemoryelements|NaN-value|memorymismatch|miscompare|unsuccessfullywr");
        match self.status {
            DcgmStatus::Pass | DcgmStatus::Warn => row.metric("passed", 1.0, Dimension::Number),
            DcgmStatus::Skip => row.error = error(EngineErrorKind::Unsupported, "was skipped"),
            DcgmStatus::Fail
                if !warnings.is_empty() && warnings.iter().all(|text| says(own_fault, text)) =>
            {
                row.error = error(EngineErrorKind::Failed, "could not run")
            }
            DcgmStatus::Fail => {
                row.error = error(EngineErrorKind::DiagnosticFailed, "failed");
                let found = warnings.iter().find(|text| says(wrong_data, text));
                row.reading.mismatch = found.map(|text| mismatch(Tool::Dcgm, 1, text.clone()));
            }
        }
        row
    }
}
