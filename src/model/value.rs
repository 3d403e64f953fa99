//! The values of parameters and variables.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::quantity::Bytes;
use super::quantity::{self, Dimension};

/// Text that a million jobs can share.
pub type Text = Arc<str>;

/// Environment variables.
pub type Env = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Text),
    /// Stored as its number: only planning sees this variant.
    Written(Arc<Written>),
    List(Arc<[Value]>),
    Map(Arc<Params>),
}

/// A figure that computes as a number and prints as it was typed: `4K`, `48 GB/s`, `1.10`.
#[derive(Debug, PartialEq)]
pub struct Written {
    pub text: String,
    pub number: f64,
    pub dimension: Dimension,
}

impl Value {
    /// Marks text that spells a quantity, so that conditions never compare it as text.
    pub fn with_units(self) -> Self {
        match &self {
            Self::Text(text) => match quantity::parse(text) {
                Some((_, Dimension::Number)) | None => self,
                Some((number, dimension)) => {
                    Self::Written(Arc::new(Written { text: text.to_string(), number, dimension }))
                }
            },
            Self::List(items) => Self::List(items.iter().cloned().map(Self::with_units).collect()),
            Self::Map(map) => Self::Map(Arc::new(
                map.iter()
                    .map(|(name, value)| (name.clone(), value.clone().with_units()))
                    .collect(),
            )),
            _ => self,
        }
    }

    /// A whole number where `number` is one.
    pub fn number(number: f64) -> Self {
        match number.fract() == 0.0 && number.abs() < 9e15 {
            true => Self::Int(number as i64),
            false => Self::Float(number),
        }
    }

    pub fn as_number(&self) -> Option<f64> {
        match self {
            Self::Int(number) => Some(*number as f64),
            Self::Float(number) => Some(*number),
            Self::Written(written) => Some(written.number),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The text of a single value; an error for a list or a map.
    pub fn scalar(&self) -> Result<Cow<'_, str>, String> {
        match self {
            Self::Text(text) => Ok(Cow::Borrowed(text)),
            Self::List(_) => Err("expected one value, found a list".into()),
            Self::Map(_) => {
                Err("expected one value, found a map (a template needs quotes: \"{{ name }}\")"
                    .into())
            }
            other => Ok(Cow::Owned(other.to_string())),
        }
    }

    /// As `scalar`, for a reader of numbers: `1_000` and `0x10` come as plain decimals.
    pub fn figure(&self) -> Result<Cow<'_, str>, String> {
        match self {
            Self::Written(written) if written.dimension == Dimension::Number => {
                Ok(written.number.to_string().into())
            }
            other => other.scalar(),
        }
    }

    /// The items of a list, or any other value as a list of one.
    pub fn items(&self) -> &[Value] {
        match self {
            Self::List(items) => items,
            other => std::slice::from_ref(other),
        }
    }

    /// Equality that takes `4K` and 4096 for the same.
    pub fn same(&self, other: &Self) -> bool {
        match (self.as_number(), other.as_number()) {
            (Some(a), Some(b)) => a == b,
            _ => self == other,
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        i64::try_from(number).map_or(Self::Float(number as f64), Self::Int)
    }
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        Self::from(number as u64)
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        Self::Int(number.into())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(flag) => flag.fmt(f),
            Self::Int(number) => number.fmt(f),
            Self::Float(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
            Self::Written(written) => written.text.fmt(f),
            Self::List(items) => {
                let items: Vec<String> = items.iter().map(Self::to_string).collect();
                write!(f, "[{}]", items.join(" "))
            }
            Self::Map(map) => {
                let pairs: Vec<String> = map.iter().map(|(k, v)| format!("{k}:{v}")).collect();
                write!(f, "{{{}}}", pairs.join(" "))
            }
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Bool(flag) => flag.serialize(to),
            Self::Int(number) => number.serialize(to),
            Self::Float(number) => number.serialize(to),
            Self::Text(text) => text.serialize(to),
            Self::Written(written) => Self::number(written.number).serialize(to),
            Self::List(items) => items.serialize(to),
            Self::Map(map) => map.serialize(to),
        }
    }
}

/// Interns `text`, because a run repeats a few names and values in each of its jobs.
fn intern(text: &str) -> Text {
    const MAX_KEPT: usize = 1024;
    const MAX_KEPT_LENGTH: usize = 256;
    thread_local! {
        static KEPT: RefCell<HashSet<Text>> = RefCell::default();
    }
    KEPT.with_borrow_mut(|kept| {
        if let Some(known) = kept.get(text) {
            return known.clone();
        }
        if kept.len() == MAX_KEPT {
            kept.clear();
        }
        let text = Text::from(text);
        if text.len() <= MAX_KEPT_LENGTH {
            kept.insert(text.clone());
        }
        text
    })
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(Value::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Int(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Float(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(intern(text)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| seq.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut pairs = Vec::new();
        while let Some((name, value)) = map.next_entry::<Value, Value>()? {
            let name = if let Value::Text(name) = name { name } else { name.to_string().into() };
            pairs.push((name, value));
        }
        pairs.shrink_to_fit();
        Ok(Value::Map(Arc::new(Params(pairs.into()))))
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(ValueVisitor)
    }
}

/// Named values in the order that they were given. A list, because a job has about ten.
/// Copies share it until one changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Params(Arc<Vec<(Text, Value)>>);

impl Params {
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|(key, _)| &**key == name).map(|(_, value)| value)
    }

    pub fn set(&mut self, name: impl AsRef<str> + Into<Text>, value: impl Into<Value>) {
        let pairs = Arc::make_mut(&mut self.0);
        match pairs.iter_mut().find(|(key, _)| &**key == name.as_ref()) {
            Some(entry) => entry.1 = value.into(),
            None => pairs.push((name.into(), value.into())),
        }
    }

    /// A job's `size`, once it is a number of bytes.
    pub fn size(&self) -> Option<Bytes> {
        self.get("size")?.as_number().map(|bytes| Bytes(bytes as u64))
    }

    /// The ranks in each of a collective's communicators.
    pub fn ranks(&self) -> Option<u64> {
        self.get("ranks")?.as_number().map(|ranks| ranks as u64)
    }

    /// Whether ranks share a GPU, so that the job's rate says nothing of any link.
    pub fn shares_a_gpu(&self) -> bool {
        self.get("ranks_per_gpu").and_then(Value::as_number) > Some(1.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Value)> {
        self.0.iter().map(|(name, value)| (name, value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn shrink_to_fit(&mut self) {
        Arc::make_mut(&mut self.0).shrink_to_fit();
    }
}

/// The caller's names must differ from each other.
impl FromIterator<(Text, Value)> for Params {
    fn from_iter<I: IntoIterator<Item = (Text, Value)>>(pairs: I) -> Self {
        Self(Arc::new(pairs.into_iter().collect()))
    }
}

impl Serialize for Params {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Params {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match from.deserialize_map(ValueVisitor)? {
            Value::Map(map) => Ok(Arc::unwrap_or_clone(map)),
            _ => Err(serde::de::Error::custom("expected a map")),
        }
    }
}

impl JsonSchema for Params {
    fn schema_name() -> Cow<'static, str> {
        "Params".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object", "description": "Named values, in base units." })
    }
}
