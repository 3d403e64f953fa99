//! The form of a rule that names a cause from a line of a log.

use std::collections::BTreeSet;

use super::circumstances::Circumstance;
use crate::model::Code;

type Texts = &'static [&'static str];

#[derive(Clone, Copy)]
pub struct Signature {
    pub code: Code,
    /// The line holds one text of every group, in lower case.
    pub(super) needs: &'static [Texts],
    /// It holds none of these.
    except: Texts,
    only_if: &'static [Circumstance],
    unless: &'static [Circumstance],
    pub says: &'static str,
    /// The next step, where the code's usual one would mislead.
    pub fix: Option<&'static str>,
}

pub const fn sign(code: Code, needs: &'static [Texts], says: &'static str) -> Signature {
    Signature { code, needs, except: &[], only_if: &[], unless: &[], says, fix: None }
}

impl Signature {
    pub const fn except(self, except: Texts) -> Self {
        Self { except, ..self }
    }

    pub const fn only_if(self, only_if: &'static [Circumstance]) -> Self {
        Self { only_if, ..self }
    }

    pub const fn unless(self, unless: &'static [Circumstance]) -> Self {
        Self { unless, ..self }
    }

    pub const fn with_fix(self, fix: &'static str) -> Self {
        Self { fix: Some(fix), ..self }
    }

    pub fn matches(&self, lower_case: &str) -> bool {
        let holds_any = |texts: &Texts| texts.iter().any(|text| holds(lower_case, text));
        self.needs.iter().all(holds_any) && !holds_any(&self.except)
    }

    pub fn applies_in(&self, known: &BTreeSet<Circumstance>) -> bool {
        self.only_if.iter().all(|one| known.contains(one))
            && !self.unless.iter().any(|one| known.contains(one))
    }

    pub fn depends_on(&self, circumstance: Circumstance) -> bool {
        self.only_if.contains(&circumstance) || self.unless.contains(&circumstance)
    }
}

/// A text that ends in a digit does not match the start of a longer number.
fn holds(line: &str, text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    line.contains(text)
        && (!text.ends_with(is_digit)
            || line
                .match_indices(text)
                .any(|(at, _)| !line[at + text.len()..].starts_with(is_digit)))
}
