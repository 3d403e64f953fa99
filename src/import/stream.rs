//! BabelStream, McCalpin's STREAM and the stream of gpu-benches, as jobs of `stream`.

use super::test::{MAX_DEVICES, RowPlace};
use super::text::{self, LogLine, figure, fixed, pattern, slug, whole};
use super::{Hints, ResultRow, ToolRun};
use crate::catalog::Typed;
use crate::catalog::command::Tool;
use crate::catalog::stream::StreamOp;
use crate::model::quantity::GIB;
use crate::model::{Dimension, Gpu, Rate, Value};

pub const BABELSTREAM: &str =
    r"^(BabelStream|GPU-STREAM)$|^Function \S+ Min \(sec\)|^function,num_times,";
pub const MCCALPIN: &str =
    r"^STREAM version|^This system uses [0-9]+ bytes per|^Function (Best )?Rate ";
pub const GPU_BENCHES: &str = r"^(blockSize|blocks) threads %occ \|";

/// Divides lines into runs of a tool: a run begins at a banner, or at a second table.
fn runs<'a>(
    lines: &'a [LogLine],
    banner: &regex::Regex,
    header: &regex::Regex,
) -> Vec<&'a [LogLine]> {
    let (mut starts, mut has_banner, mut has_header) = (vec![0], false, false);
    for (at, line) in lines.iter().enumerate() {
        let (is_banner, is_header) = (banner.is_match(&line.text), header.is_match(&line.text));
        if is_banner && (has_banner || has_header) || is_header && has_header {
            starts.push(at);
            (has_banner, has_header) = (false, false);
        }
        (has_banner, has_header) = (has_banner || is_banner, has_header || is_header);
    }
    starts.push(lines.len());
    starts.windows(2).map(|ends| &lines[ends[0]..ends[1]]).collect()
}

/// The first group of `pattern` in the first line that has it.
fn stated<'a>(lines: &'a [LogLine], pattern: &regex::Regex) -> Option<&'a str> {
    lines.iter().find_map(|line| pattern.captures(&line.text)?.get(1)).map(|found| found.as_str())
}

/// A row of one kernel. `width` is the bytes of an element.
fn kernel(line: &LogLine, place: RowPlace, name: &str, width: u64, rate: f64) -> ResultRow {
    let mut row = ResultRow::new(line.number, place);
    // A dot product only reads.
    let native = if name == "Dot" { Ok("read".into()) } else { StreamOp::KIND.parse(&name.into()) };
    row.axis("op", native.unwrap_or_else(|_| slug(name).into()));
    row.axis("dtype", if width == 4 { "f32" } else { "f64" });
    row.rate("bandwidth", rate);
    row.detail("kernel", name);
    row
}

/// Gives every row the bytes in one array, without which a cache could pass for the memory.
fn set_size(test: &mut ToolRun, size: Option<u64>, hints: &Hints) {
    let size = size.or(hints.size.map(|size| size.0));
    for row in &mut test.rows {
        if row.param("size").is_none() {
            row.axis("size", size.unwrap_or(0));
            row.error = size.is_none().then(|| {
                "the log does not state the size of its arrays; give it with --size".into()
            });
        }
    }
}

fn require_kernels(test: &mut ToolRun, count: usize) {
    if (1..count).contains(&test.rows.len()) {
        let found = test.rows.len();
        test.add_error(format!(
            "the table has {found} of its {count} kernels: the log is cut short"
        ));
    }
}

pub fn parse_babelstream(lines: &[LogLine], hints: &Hints) -> Vec<ToolRun> {
    let all =
        runs(lines, pattern!("^(BabelStream|GPU-STREAM)$"), pattern!("^(Function |function,)"));
    all.into_iter().map(|lines| babelstream(lines, hints)).collect()
}

fn babelstream(lines: &[LogLine], hints: &Hints) -> ToolRun {
    let mut test = ToolRun::new(Tool::Babelstream, lines[0].number);
    let place = babelstream_device(lines, hints, &mut test);
    let width = if stated(lines, pattern!(r"^Precision: (\w+)")) == Some("float") { 4 } else { 8 };
    let mut scale = None;
    for line in lines {
        let words: Vec<&str> = line.text.split([' ', ',']).collect();
        let header =
            pattern!(r"^Function (\S+)|^function,.*,max_([A-Za-z]+)_per_sec").captures(&line.text);
        if let Some((_, [unit])) = header.map(|found| found.extract()) {
            let unit = unit.replace("mibytes", "MiB").replace("mbytes", "MB");
            let unit = if unit.contains('/') { unit } else { unit + "/s" };
            scale =
                text::unit(&unit).filter(|(unit, _)| *unit == Dimension::Rate).map(|unit| unit.1);
        } else if pattern!("^(Validation failed|FAILED validation)").is_match(&line.text) {
            test.add_wrong_data(line);
        } else if let Some(found) = pattern!(r"^Bandwidth \((\S+)\): (\S+)$").captures(&line.text) {
            match fixed(&found[2], 3).zip(text::unit(&found[1])) {
                Some((rate, unit)) => {
                    test.rows.push(kernel(line, place.clone(), "Triad", width, rate * unit.1))
                }
                None => test.unreadable(line),
            }
        } else if pattern!("^(Copy|Mul|Add|Triad|Dot|Nstream)([ ,][-0-9in]|,?$)")
            .is_match(&line.text)
        {
            match scale.and_then(|scale| babelstream_row(line, &words, place.clone(), width, scale))
            {
                Some(row) => test.rows.push(row),
                None => test.unreadable(line),
            }
        }
    }
    // Dot came with version 3. A single kernel is run under its own name.
    let is_old = stated(lines, pattern!(r"^Version: ([012])\.")).is_some();
    let usual = if is_old { 4 } else { 5 };
    match stated(lines, pattern!("^Running (kernels|Classic|All) ")) {
        Some("All") => require_kernels(&mut test, 6),
        Some(_) => require_kernels(&mut test, usual),
        None if test.rows.len() > 1 => require_kernels(&mut test, usual),
        None => {}
    }
    let elements = stated(lines, pattern!("^Number of elements: ([0-9]+)$")).and_then(whole);
    set_size(&mut test, elements.map(|count| count * width).or_else(|| array_size(lines)), hints);
    test
}

fn babelstream_row(
    line: &LogLine,
    words: &[&str],
    place: RowPlace,
    width: u64,
    scale: f64,
) -> Option<ResultRow> {
    let (mut row, best) = match *words {
        [name, rate, best, _, mean] if fixed(mean, 5).is_some() => {
            (kernel(line, place, name, width, figure(rate)? * scale), best)
        }
        // With --csv.
        [name, _, elements, width, rate, best, _, mean] if figure(mean).is_some() => {
            let width = whole(width).filter(|width| [4, 8].contains(width))?;
            let mut row = kernel(line, place, name, width, figure(rate)? * scale);
            row.axis("size", whole(elements)? * width);
            (row, best)
        }
        _ => return None,
    };
    row.detail("best_time", Value::Float(figure(best)?));
    Some(row)
}

/// The size of an array from its rounded figure: the power of two that rounds to it, if one does.
fn array_size(lines: &[LogLine]) -> Option<u64> {
    let (number, unit) = stated(lines, pattern!(r"^Array size: (\S+ \S+)"))?.split_once(' ')?;
    let scale = text::unit(unit)?.1;
    let bytes = Some(figure(number)? * scale).filter(|bytes| *bytes < 2e14)?;
    let power = bytes.log2().round().exp2();
    Some(if (power - bytes).abs() <= 0.05 * scale { power } else { bytes } as u64)
}

/// Whether BabelStream ran on a GPU, which it then adds to the test's host.
fn babelstream_device(lines: &[LogLine], hints: &Hints, test: &mut ToolRun) -> RowPlace {
    let model = stated(lines, pattern!(r#"^CUDA Device [0-9]+: "([^"]*)""#))
        .or_else(|| stated(lines, pattern!(r"^Using \w+ device:? ([^(]*[^( ](?:\([RTM]+\).*)?)")));
    let is_cpu = model.is_some_and(|model| pattern!(r"CPU|Xeon|EPYC|Ryzen|Core\(").is_match(model));
    let is_for_gpus = stated(lines, pattern!("^Implementation: (CUDA|HIP)")).is_some();
    if is_cpu || model.is_none() && !is_for_gpus && hints.gpu_model.is_none() {
        if !is_cpu {
            test.note(
                "the log names no GPU, so host memory is assumed; --gpu-model says otherwise",
            );
        }
        return RowPlace::Host;
    }
    let index =
        stated(lines, pattern!("^CUDA Device ([0-9]+):")).and_then(|index| index.parse().ok());
    let index = index.filter(|index| *index < MAX_DEVICES).unwrap_or(0);
    let peak =
        stated(lines, pattern!(r"= (\S+) GB/s PEAK")).and_then(figure).filter(|peak| *peak > 0.0);
    let gpu = Gpu {
        model: model.unwrap_or_default().to_owned(),
        memory_bandwidth: peak.map(|peak| Rate(peak * 1e9)),
        ..Gpu::default()
    };
    test.hosts[0].gpus.insert(index, gpu);
    RowPlace::Gpu(index)
}

pub fn parse_mccalpin(lines: &[LogLine], hints: &Hints) -> Vec<ToolRun> {
    let all = runs(lines, pattern!("^STREAM version"), pattern!("^Function "));
    all.into_iter().map(|lines| mccalpin(lines, hints)).collect()
}

fn mccalpin(lines: &[LogLine], hints: &Hints) -> ToolRun {
    let mut test = ToolRun::new(Tool::Stream, lines[0].number);
    let width =
        stated(lines, pattern!("^This system uses ([48]) bytes")).and_then(whole).unwrap_or(8);
    let unit =
        stated(lines, pattern!(r"^Function (?:Best )?Rate \(?([^ )]+)")).and_then(text::unit);
    let threads = stated(lines, pattern!("^Number of Threads counted = ([0-9]+)"))
        .or_else(|| stated(lines, pattern!("^Number of Threads(?: requested)? = ([0-9]+)")));
    for line in lines {
        if line.text.starts_with("Failed Validation") {
            test.add_wrong_data(line);
        } else if pattern!("^(Copy|Scale|Add|Triad):").is_match(&line.text) {
            let row = || {
                let [name, rate, _, best, worst] = line.words()[..] else { return None };
                let rate = figure(rate)? * unit?.1;
                let mut row = kernel(line, RowPlace::Host, name.trim_end_matches(':'), width, rate);
                row.detail("best_time", Value::Float(figure(best)?));
                if let Some(count) = threads.and_then(whole) {
                    row.fixed.set("threads", count);
                }
                fixed(worst, 4).map(|_| row)
            };
            match row() {
                Some(row) => test.rows.push(row),
                None => test.unreadable(line),
            }
        }
    }
    require_kernels(&mut test, 4);
    let validates = lines.iter().any(|line| line.text.starts_with("Solution Validates"));
    if !validates && test.mismatch.is_none() && !test.rows.is_empty() {
        test.add_error("the result of the validation is missing: the log is cut short");
    }
    let is_right = validates && test.mismatch.is_none();
    test.rows.iter_mut().for_each(|row| row.reading.verified = is_right);
    let elements =
        stated(lines, pattern!("^(?:Total Aggregate )?Array size = ([0-9]+)")).and_then(whole);
    set_size(&mut test, elements.map(|count| count * width), hints);
    test
}

pub fn parse_gpu_benches(lines: &[LogLine], hints: &Hints) -> Vec<ToolRun> {
    let header = pattern!(GPU_BENCHES);
    runs(lines, header, header).into_iter().map(|lines| gpu_benches(lines, hints)).collect()
}

fn gpu_benches(lines: &[LogLine], hints: &Hints) -> ToolRun {
    let mut test = ToolRun::new(Tool::GpuBenches, lines[0].number);
    let (mut first_column, mut kernels) = ("", Vec::new());
    let (mut last, mut last_line) = (0.0, 0);
    for line in lines {
        let cells = pattern!("! [0-9]+ blocks per SM ").replace_all(&line.text, "");
        if pattern!(GPU_BENCHES).is_match(&line.text) {
            let words = line.words();
            (first_column, kernels) = (words[0], words[4..].to_vec());
        } else if !kernels.is_empty() && pattern!("^[0-9]+( [0-9]|$)").is_match(&line.text) {
            let row = pattern!(r"^([0-9]+) [0-9]+ ([0-9.]+) ?%? \| (\S+): (.*)").captures(&cells);
            let read = row.and_then(|found| {
                let rates: Vec<f64> = found[4].split(' ').map(figure).collect::<Option<_>>()?;
                let scale = text::unit(&found[3]).filter(|_| rates.len() == kernels.len())?.1;
                Some((whole(&found[1])?, figure(&found[2])?, rates, scale))
            });
            let Some((blocks, occupancy, rates, scale)) = read else {
                test.unreadable(line);
                continue;
            };
            (last, last_line) = (occupancy, line.number);
            for (name, rate) in kernels.iter().zip(rates) {
                let mut row = kernel(line, RowPlace::Gpu(0), name, 8, rate * scale);
                if first_column == "blockSize" {
                    row.axis("block_size", blocks);
                    row.fixed.set("blocks_per_sm", 2u64);
                } else {
                    row.axis("blocks", blocks);
                }
                row.detail("occupancy", Value::Float(occupancy / 100.0));
                test.rows.push(row);
            }
        }
    }
    // The sweep ends at full occupancy, or at the largest block.
    let largest = test.rows.last().and_then(|row| row.param("block_size")?.as_number());
    if last < 100.0 && largest.is_some_and(|threads| threads < 1024.0) {
        test.add_error(format!(
            "the sweep ends at {last}% on line {last_line}: the log is cut short"
        ));
    }
    if hints.size.is_none() {
        test.note("the log does not state the size of its arrays, so the tool's 1GiB is assumed; --size states it");
    }
    set_size(&mut test, Some(hints.size.map_or(GIB, |size| size.0)), hints);
    test
}
