//! Renders the HTML templates. Every value that they print is escaped.

use std::io::{self, Write};
use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{Environment, Output, State, UndefinedBehavior, Value, context};

use crate::model::Verdict;
use crate::report::shown_verdict::ShownVerdict;
use crate::report::text::printable;

macro_rules! embed {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("templates/", $name)))),*] };
}

/// Where a template leaves room for a part that is too large to hold in memory. Escaping keeps a
/// user's text from ever looking like it.
const STREAMED_PART: &str = "<!-- streamed -->";

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder()
        .trim_blocks(true)
        .lstrip_blocks(true)
        .keep_trailing_newline(true)
        .build();
    environment.set_syntax(syntax.expect("the delimiters are the default ones"));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_formatter(print_value);
    for (name, source) in embed![
        "bars.html",
        "causes.html",
        "chart.html",
        "checklist.html",
        "checklist_items.html",
        "diff.html",
        "findings.html",
        "heat.html",
        "history.html",
        "inventory.html",
        "job_table.html",
        "macros.html",
        "marks.html",
        "nodes.html",
        "page.html",
        "report.html",
        "soak.html",
        "sweep.html",
        "topology.html",
        "trend.html",
    ] {
        environment.add_template(name, source).expect("the tests render every template");
    }
    for (name, text) in embed!["style.css", "report.css", "jobs.js"] {
        environment.add_global(name.replace('.', "_"), Value::from_safe_string(text.into()));
    }
    environment
});

/// Prints `{{ value }}`. Fractions in templates are coordinates, for which one decimal is enough.
fn print_value(out: &mut Output, _: &mut State, value: &Value) -> Result<(), minijinja::Error> {
    match value.as_str() {
        Some(markup) if value.is_safe() => out.write_str(markup)?,
        Some(text) => out.write_str(&html_escape::encode_quoted_attribute(&printable(text)))?,
        None if value.is_integer() => write!(out, "{value}")?,
        None if value.kind() == ValueKind::Number => {
            write!(out, "{:.1}", f64::try_from(value.clone())?)?
        }
        None => {
            let kind = minijinja::ErrorKind::InvalidOperation;
            return Err(minijinja::Error::new(kind, "only text and numbers can be printed"));
        }
    }
    Ok(())
}

impl From<ShownVerdict> for Value {
    fn from(verdict: ShownVerdict) -> Self {
        verdict.word().into()
    }
}

impl From<Verdict> for Value {
    fn from(verdict: Verdict) -> Self {
        ShownVerdict::from(verdict).into()
    }
}

pub fn render(template: &str, values: Value) -> io::Result<String> {
    let rendered = TEMPLATES.get_template(template).and_then(|template| template.render(values));
    rendered.map_err(|error| io::Error::other(format!("{error:#}")))
}

/// Writes a page, and has `stream` write the part that the template marks as streamed.
pub fn write_streamed(
    template: &str,
    values: Value,
    out: &mut dyn Write,
    stream: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let page = render(template, values)?;
    let (before, after) = page.split_once(STREAMED_PART).expect("the template has the mark");
    out.write_all(before.as_bytes())?;
    stream(out)?;
    out.write_all(after.as_bytes())
}

/// The top of a page: `word` in the colour of `verdict`, beside a heading and lines of text.
pub fn banner(verdict: Verdict, word: &str, heading: &str, lines: [String; 2]) -> Value {
    context! { verdict, word, heading, lines }
}
