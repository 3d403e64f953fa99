//! What is wrong with a file, shown with the line that it is on.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::source::Span;

/// Errors past this many are dropped.
const MAX_SHOWN: usize = 20;

#[derive(Debug)]
pub struct Problem {
    pub message: String,
    pub span: Option<Span>,
}

impl Span {
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { message: message.into(), span: Some(self.clone()) }
    }
}

impl From<String> for Problem {
    fn from(message: String) -> Self {
        Self { message, span: None }
    }
}

impl Problem {
    /// For what is valid, and likely not meant.
    pub fn as_warning(&self) -> String {
        self.render(Level::WARNING)
    }

    fn render(&self, level: Level) -> String {
        let (title, name) = (
            level.primary_title(&self.message),
            self.span.as_ref().map(|span| span.source.origin.name()),
        );
        let mut group = Group::with_title(title);
        if let Some(span) = &self.span {
            let first_line = span.text().find(['\r', '\n']).unwrap_or(span.range.len());
            let marked =
                AnnotationKind::Primary.span(span.range.start..span.range.start + first_line);
            group = group.element(Snippet::source(&span.source.text).path(name).annotation(marked));
        }
        Renderer::plain().render(&[group])
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(Level::ERROR))
    }
}

/// Problems come in batches, so that one run of `check` shows all that it can.
#[derive(Debug, Default)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    pub fn push(&mut self, problem: Problem) {
        let place = |problem: &Problem| {
            problem.span.as_ref().map(|span| (span.source.origin.clone(), span.range.clone()))
        };
        let repeats =
            |other: &Problem| other.message == problem.message && place(other) == place(&problem);
        if self.0.len() < MAX_SHOWN && !self.0.iter().any(repeats) {
            self.0.push(problem);
        }
    }

    /// Whether it would drop any further problem.
    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_SHOWN
    }

    /// The value, or `None` with its problem noted.
    pub fn take<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.push(problem)).ok()
    }

    pub fn note(&mut self, result: Result<(), Problem>) {
        self.take(result);
    }

    /// `value` if there are no problems, or else the problems.
    pub fn or<T>(self, value: Option<T>) -> Result<T, Self> {
        value.filter(|_| self.0.is_empty()).ok_or(self)
    }
}

impl<P: Into<Problem>> From<P> for Problems {
    fn from(problem: P) -> Self {
        Self(vec![problem.into()])
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n\n"))
    }
}
