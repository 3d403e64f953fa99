//! `list`: what this build offers, from the catalog. The reference in `docs/` is its Markdown.

use std::io::{self, Write};

use super::shared_args::ListFormat;
use crate::catalog::{self, ENGINES, Engine, Param};
use crate::model::{Code, names};
use crate::plan::{self, FACTS, Plan};
use crate::report::{self, text};
use crate::run::Failure;

const TOPICS: [&str; 7] = ["plans", "engines", "parameters", "metrics", "facts", "findings", "all"];

pub struct Listing {
    topic: &'static str,
    /// The engine that it is about.
    engine: Option<&'static str>,
    columns: &'static [&'static str],
    rows: Vec<Vec<String>>,
}

fn parameters(
    engine: &'static str,
    settable: impl Iterator<Item = &'static Param>,
    derived: &[Param],
) -> Listing {
    let row = |param: &Param, takes: String| {
        vec![param.name.into(), param.default.unwrap_or("").into(), takes, param.help().into()]
    };
    let rows = settable
        .map(|param| row(param, param.kind.takes()))
        .chain(derived.iter().map(|param| row(param, "(derived)".into())));
    Listing {
        topic: "parameters",
        engine: Some(engine),
        columns: &["name", "default", "takes", "meaning"],
        rows: rows.collect(),
    }
}

fn metrics(engine: &Engine) -> Listing {
    let rows = engine.metrics.iter().chain(catalog::sampling::SOAK_METRICS).map(|metric| {
        vec![metric.name.to_string(), metric.dimension.base_unit().into(), metric.help.into()]
    });
    Listing {
        topic: "metrics",
        engine: Some(engine.name),
        columns: &["name", "unit", "meaning"],
        rows: rows.collect(),
    }
}

fn listings(topic: &'static str, engines: &[&'static Engine]) -> Result<Vec<Listing>, Failure> {
    let plain = |columns: &'static [&'static str], rows: Vec<Vec<String>>| {
        vec![Listing { topic, engine: None, columns, rows }]
    };
    Ok(match topic {
        "plans" => {
            let row = |(name, origin): (String, plan::Origin)| {
                Ok(vec![name, Plan::read(origin.read()?, &[])?.description().into()])
            };
            plain(
                &["name", "description"],
                plan::built_in_plans()
                    .into_iter()
                    .map(row)
                    .collect::<Result<_, plan::Problems>>()?,
            )
        }
        "engines" => plain(
            &["name", "measures"],
            engines.iter().map(|engine| vec![engine.name.into(), engine.summary.into()]).collect(),
        ),
        "parameters" => {
            let own = engines
                .iter()
                .map(|engine| parameters(engine.name, engine.own_params.iter(), engine.derived));
            own.chain([parameters("every engine", catalog::common_params(), &[])]).collect()
        }
        "metrics" => engines.iter().map(|engine| metrics(engine)).collect(),
        "facts" => plain(
            &["name", "meaning"],
            FACTS.iter().map(|fact| vec![fact.name.into(), fact.help.into()]).collect(),
        ),
        _ => {
            let row = |code: &Code| {
                vec![code.name().into(), code.effect().describe().into(), code.meaning().into()]
            };
            plain(&["code", "effect", "meaning"], Code::ALL.iter().map(row).collect())
        }
    })
}

pub fn gather(what: Option<&str>, engine: Option<&str>) -> Result<Vec<Listing>, Failure> {
    let named = engine
        .or(what.filter(|what| catalog::engine(what).is_ok()))
        .map(catalog::engine)
        .transpose()
        .map_err(Failure::invalid)?;
    let topics = match what.map(|what| (what, TOPICS.iter().position(|topic| *topic == what))) {
        None => &TOPICS[..2],
        Some(("all", _)) => &TOPICS[..6],
        Some((_, Some(at))) => &TOPICS[at..=at],
        Some(_) if named.is_some() && engine.is_none() => &TOPICS[2..4],
        Some((what, _)) => {
            return Err(Failure::invalid(names::unknown(
                "list",
                what,
                TOPICS.into_iter().chain(ENGINES.map(|engine| engine.name)),
            )));
        }
    };
    let engines = named.map_or(ENGINES.to_vec(), |engine| vec![engine]);
    Ok(topics
        .iter()
        .map(|topic| listings(topic, &engines))
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .flatten()
        .collect())
}

pub fn write(listings: &[Listing], format: ListFormat, out: &mut dyn Write) -> io::Result<()> {
    if let ListFormat::Json = format {
        return report::json(&as_json(listings), out);
    }
    for (at, listing) in listings.iter().enumerate() {
        let title = listing.topic[..1].to_uppercase()
            + &listing.topic[1..]
            + &listing.engine.map_or(String::new(), |engine| format!(" of {engine}"));
        write!(out, "{}", if at == 0 { "" } else { "\n" })?;
        if let ListFormat::Markdown = format {
            writeln!(
                out,
                "## {title}\n\n| {} |\n|{}",
                listing.columns.join(" | "),
                "---|".repeat(listing.columns.len())
            )?;
            listing
                .rows
                .iter()
                .try_for_each(|row| writeln!(out, "| `{}` | {} |", row[0], row[1..].join(" | ")))?;
        } else if listing.topic == "parameters" {
            // Too wide for columns.
            writeln!(out, "{title}")?;
            for row in &listing.rows {
                let default =
                    if row[1].is_empty() { String::new() } else { format!("; default {}", row[1]) };
                writeln!(out, "  {:14} {}\n  {:14} [{}{default}]", row[0], row[3], "", row[2])?;
            }
        } else {
            writeln!(out, "{title}")?;
            let widths = text::widths(&listing.rows);
            listing
                .rows
                .iter()
                .try_for_each(|row| writeln!(out, "  {}", text::row(row, &widths)))?;
        }
    }
    Ok(())
}

fn as_json(listings: &[Listing]) -> serde_json::Map<String, serde_json::Value> {
    let of_topic = |same: &[Listing]| {
        let rows = same.iter().flat_map(|listing| {
            listing.rows.iter().map(|row| {
                let cells = listing.columns.iter().copied().zip(row.iter().map(String::as_str));
                listing
                    .engine
                    .map(|engine| ("engine", engine))
                    .into_iter()
                    .chain(cells)
                    .collect::<serde_json::Value>()
            })
        });
        (same[0].topic.to_owned(), rows.collect())
    };
    listings.chunk_by(|a, b| a.topic == b.topic).map(of_topic).collect()
}
