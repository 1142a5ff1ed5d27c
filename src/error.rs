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
    #[error("{}: already exists", .0.display())]
    Exists(PathBuf),
    #[error("{folder}: holds {} models; name one of them:\n  {}", .choices.len(), .choices.join("\n  "))]
    Several { folder: String, choices: Vec<String> },
    #[error("{cause}")]
    Refused { cause: String, remedy: Remedy },
    #[error("{0}")]
    Failed(String),
}

/// A change to the request that would avoid a refusal. A command shows it as a flag, and a dialog as a field or a
/// key.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Remedy {
    Replace,
    /// Work on the stored parts of packed weights.
    UseParts,
    GiveShape,
    ChooseOneTensor,
    ChooseTensors,
    /// Leave the tensors that the cause names out of the selection.
    LeaveOut,
    Slice,
    Saturate,
    KeepNames,
    /// Allow writing a GGUF whose results differ slightly from those of the source model.
    Approximate,
    Requantize,
    Pure,
    NameOutput,
    WriteFolder,
}

impl Error {
    /// Returns true if the request itself cannot be met, as opposed to being interrupted, being ambiguous, or finding
    /// that a file has gone or changed.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::Exists(_) | Self::Refused { .. } | Self::Failed(_) => true,
            Self::Cancelled
            | Self::ClosedPipe
            | Self::NotFound(_)
            | Self::Changed(_)
            | Self::Several { .. } => false,
        }
    }

    pub fn remedy(&self) -> Option<Remedy> {
        match self {
            Self::Exists(_) => Some(Remedy::Replace),
            Self::Refused { remedy, .. } => Some(*remedy),
            _ => None,
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::Failed(error.to_string()),
        }
    }
}

/// Adds context to an error: prefixes its message with the file or tensor that it concerns.
pub trait About<T> {
    fn about(self, subject: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> About<T> for Result<T, E> {
    fn about(self, subject: impl Display) -> Result<T> {
        self.map_err(|error| match error.into() {
            Error::Failed(cause) => Error::Failed(format!("{subject}: {cause}")),
            Error::Refused { cause, remedy } => {
                Error::Refused { cause: format!("{subject}: {cause}"), remedy }
            }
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

/// Returns early with [`Error::Refused`]. It takes a [`Remedy`], then a message as `bail!` does.
macro_rules! refuse {
    ($remedy:expr, $($message:tt)*) => {
        return Err($crate::error::Error::Refused { cause: format!($($message)*), remedy: $remedy })
    };
}

pub(crate) use {bail, failure, refuse};
