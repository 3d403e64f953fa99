//! One tree for YAML and TOML, in which every key and value knows where it was written.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;
use toml::de::{DeTable, DeValue};

use super::problem::Problem;
use super::source::{Source, Span};
use crate::model::{Dimension, Value, Written};

#[derive(Clone, Debug)]
pub struct DocumentNode {
    pub content: Content,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum Content {
    Empty,
    Scalar(Value),
    List(Vec<DocumentNode>),
    Map(Vec<(Key, DocumentNode)>),
}

#[derive(Clone, Debug)]
pub struct Key {
    pub name: String,
    pub span: Span,
}

impl DocumentNode {
    /// TOML if the file's name ends in `.toml`, and else YAML, of which JSON is a part.
    pub fn parse(source: &Rc<Source>) -> Result<Self, Problem> {
        if source
            .origin
            .path()
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
        {
            let table = DeTable::parse(&source.text).map_err(|error| {
                syntax_problem(&Span::new(source, error.span().unwrap_or(0..0)), error.message())
            })?;
            return Ok(from_toml(
                source,
                &toml::Spanned::new(0..0, DeValue::Table(table.into_inner())),
            ));
        }
        let options = serde_saphyr::options! { strict_booleans: true, leading_zero_numbers_as_strings: true, with_snippet: false };
        match serde_saphyr::from_str_with_options::<Spanned<Yaml>>(&source.text, options) {
            Ok(document) => Ok(from_yaml(source, document)),
            Err(error) => {
                let span = error
                    .location()
                    .map_or(Span::new(source, 0..0), |location| yaml_span(source, location));
                let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
                let message =
                    message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
                Err(syntax_problem(&span, message))
            }
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Content::Scalar(value) = &self.content { value.as_str() } else { None }
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        let Content::Map(entries) = &self.content else { return None };
        entries.iter().find(|(key, _)| key.name == name).map(|(_, node)| node)
    }

    /// The entries of a map. Nothing at all counts as an empty one.
    pub fn entries(&self) -> Result<&[(Key, Self)], Problem> {
        match &self.content {
            Content::Map(entries) => Ok(entries),
            Content::Empty => Ok(&[]),
            Content::List(_) => Err(self.span.problem("expected keys and values, found a list")),
            Content::Scalar(_) => {
                Err(self.span.problem("expected keys and values, like `key: value`"))
            }
        }
    }

    /// The items of a list. Any other value is a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.content {
            Content::List(items) => items,
            Content::Empty => &[],
            _ => std::slice::from_ref(self),
        }
    }
}

/// A parser's message, with the likely cause where that is hard to see.
fn syntax_problem(span: &Span, message: &str) -> Problem {
    let (before, after) = span.source.text.split_at(span.range.start);
    let mut earlier = before.rsplit('\n');
    let line = earlier.next().unwrap_or("").to_owned() + after.lines().next().unwrap_or("");
    let hint = if line.contains('\u{a0}') {
        "; this line has a non-breaking space, as text from a web page often does"
    } else if earlier.next().is_some_and(|line| line.contains('\u{a0}')) {
        "; the line before has a non-breaking space, as text from a web page often does"
    } else if line.contains(['“', '”', '‘', '’']) {
        "; this line has curly quotes"
    } else if line.contains("{{") {
        "; a value that begins with {{ needs quotes"
    } else {
        ""
    };
    span.problem(format!("{message}{hint}"))
}

/// Keeps the spelling of a number such as `1.10`, which a command's argument must not lose.
fn number(value: Value, span: &Span) -> Content {
    let (text, number) = (span.text().trim(), value.as_number().unwrap_or(f64::NAN));
    match text == value.to_string()
        || !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c))
    {
        true => Content::Scalar(value),
        false => Content::Scalar(Value::Written(Arc::new(Written {
            text: text.into(),
            number,
            dimension: Dimension::Number,
        }))),
    }
}

fn from_toml(source: &Rc<Source>, value: &toml::Spanned<DeValue>) -> DocumentNode {
    let span = Span::new(source, value.span());
    let as_text = || Content::Scalar(span.text().into());
    let content = match value.get_ref() {
        DeValue::String(text) => Content::Scalar(text.as_ref().into()),
        DeValue::Boolean(flag) => Content::Scalar(Value::Bool(*flag)),
        DeValue::Integer(digits) => i64::from_str_radix(digits.as_str(), digits.radix())
            .map_or_else(|_| as_text(), |whole| number(Value::Int(whole), &span)),
        DeValue::Float(digits) => {
            (digits.as_str().parse().ok().filter(|real: &f64| real.is_finite()))
                .map_or_else(as_text, |real| number(Value::Float(real), &span))
        }
        DeValue::Datetime(_) => as_text(),
        DeValue::Array(items) => {
            Content::List(items.iter().map(|item| from_toml(source, item)).collect())
        }
        DeValue::Table(table) => {
            let key = |key: &toml::Spanned<toml::de::DeString>| Key {
                name: key.get_ref().to_string(),
                span: Span::new(source, key.span()),
            };
            Content::Map(
                table.iter().map(|(name, item)| (key(name), from_toml(source, item))).collect(),
            )
        }
    };
    DocumentNode { content, span }
}

enum Yaml {
    Empty,
    Scalar(Value),
    List(Vec<Spanned<Yaml>>),
    Map(Vec<(Spanned<String>, Spanned<Yaml>)>),
}

fn yaml_span(source: &Rc<Source>, location: serde_saphyr::Location) -> Span {
    let span = location.span();
    let by_characters = || {
        source
            .text
            .char_indices()
            .nth(span.offset() as usize)
            .map_or(source.text.len(), |(at, _)| at)
    };
    let start = span.byte_offset().map_or_else(by_characters, |offset| offset as usize);
    Span::new(source, start..start + span.byte_len().unwrap_or(1) as usize)
}

fn from_yaml(source: &Rc<Source>, value: Spanned<Yaml>) -> DocumentNode {
    let span = yaml_span(source, value.defined);
    let content = match value.value {
        Yaml::Empty => Content::Empty,
        Yaml::Scalar(value) if value.as_number().is_some() => number(value, &span),
        Yaml::Scalar(value) => Content::Scalar(value),
        Yaml::List(items) => {
            Content::List(items.into_iter().map(|item| from_yaml(source, item)).collect())
        }
        Yaml::Map(entries) => {
            let key = |key: Spanned<String>| Key {
                name: key.value,
                span: yaml_span(source, key.defined),
            };
            Content::Map(
                entries
                    .into_iter()
                    .map(|(name, item)| (key(name), from_yaml(source, item)))
                    .collect(),
            )
        }
    };
    DocumentNode { content, span }
}

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(YamlVisitor)
    }
}

struct YamlVisitor;

impl<'de> Visitor<'de> for YamlVisitor {
    type Value = Yaml;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Yaml, E> {
        Ok(Yaml::Empty)
    }

    fn visit_none<E>(self) -> Result<Yaml, E> {
        Ok(Yaml::Empty)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Yaml, E> {
        Ok(Yaml::Scalar(Value::Bool(flag)))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Yaml, E> {
        Ok(Yaml::Scalar(Value::Int(number)))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Yaml, E> {
        Ok(Yaml::Scalar(number.into()))
    }

    fn visit_u128<E>(self, number: u128) -> Result<Yaml, E> {
        Ok(Yaml::Scalar(Value::Float(number as f64)))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Yaml, E> {
        Ok(Yaml::Scalar(Value::Float(number)))
    }

    fn visit_str<E>(self, text: &str) -> Result<Yaml, E> {
        Ok(Yaml::Scalar(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Yaml, A::Error> {
        std::iter::from_fn(|| seq.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Yaml::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Yaml, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Yaml::Map)
    }
}
