//! The one error type: what went wrong, what to do about it, and the exit status.

use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The sort of failure. Its number is the exit status.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Failed = 1,
    Usage = 2,
    /// This machine cannot do what was asked.
    Unsupported = 3,
    NotPermitted = 4,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    #[serde(skip)]
    pub kind: Kind,
    pub cause: String,
    pub remedy: Option<String>,
}

impl Kind {
    pub fn because(self, cause: impl Into<String>) -> Error {
        Error { kind: self, cause: cause.into(), remedy: None }
    }
}

impl Error {
    pub fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }
}

pub trait Context<T> {
    /// Turns any error into "cannot `action`: the error and its sources".
    fn cannot(self, action: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error> Context<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|error| {
            let sources = std::iter::successors(error.source(), |error| error.source());
            let cause = sources.fold(format!("cannot {action}: {error}"), |text, source| {
                let source = source.to_string();
                if text.contains(&source) { text } else { format!("{text}: {source}") }
            });
            Kind::Failed.because(cause)
        })
    }
}
