//! The one error type. Variants exist only where a caller acts differently.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("cancelled")]
    Cancelled,
    #[error("the reader closed the pipe")]
    ClosedPipe,
    #[error("{0}: no such file")]
    NotFound(String),
    #[error("{0}: the file changed or became unreadable while it was open")]
    Changed(String),
    #[error("{}: already exists; pass --force to replace it", .0.display())]
    Exists(PathBuf),
    #[error("{folder}: holds {} models; name one of them:\n  {}", .choices.len(), .choices.join("\n  "))]
    Several { folder: String, choices: Vec<String> },
    #[error("{0}")]
    Failed(String),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::Failed(error.to_string()),
        }
    }
}

/// Puts the file or tensor that a failure concerns in front of its cause.
pub trait About<T> {
    fn about(self, subject: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> About<T> for Result<T, E> {
    fn about(self, subject: impl Display) -> Result<T> {
        self.map_err(|error| match error.into() {
            Error::Failed(cause) => Error::Failed(format!("{subject}: {cause}")),
            other => other,
        })
    }
}

macro_rules! failure {
    ($($message:tt)*) => { $crate::error::Error::Failed(format!($($message)*)) };
}

macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::error::failure!($($message)*)) };
}

pub(crate) use {bail, failure};
