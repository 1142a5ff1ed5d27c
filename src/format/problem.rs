//! Something wrong with a checkpoint, found in its headers or its values.

use std::fmt;

use serde::Serialize;

use crate::shape::Shape;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    InterruptedWrite,
    MissingShard,
    Truncated,
    IndexMismatch,
    Overlap,
    Placement,
    SizeMismatch,
    UnknownType,
    DuplicateName,
    DuplicateKey,
    BadAlignment,
    BadText,
    TrailingBytes,
    Gap,
    AmbiguousDump,
    PackedLayout,
    CachedCopy,
    BadConfig,
    ModelMismatch,
    Unloadable,
    Tokenizer,
    ChatTemplate,
    HashMismatch,
    PickleCode,
    Nan,
    Inf,
    Outlier,
    Empty,
    AllZero,
    ZeroRows,
    Untrained,
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Problem {
    pub code: Code,
    pub severity: Severity,
    pub tensor: Option<String>,
    pub message: String,
    /// The index of the first bad value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<Shape>,
    /// The number of bad values, rows or tensors.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The first all-zero rows.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rows: Vec<u64>,
    /// Runs of all-zero rows, by their first and last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ranges: Vec<[u64; 2]>,
    /// The path of the side file that could not be read or parsed.
    #[serde(skip)]
    pub side_file: Option<String>,
}

impl Problem {
    pub fn error(code: Code, message: String) -> Self {
        Self {
            code,
            severity: Severity::Error,
            tensor: None,
            message,
            index: None,
            count: None,
            rows: Vec::new(),
            ranges: Vec::new(),
            side_file: None,
        }
    }

    pub fn warning(code: Code, message: String) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, message) }
    }

    pub fn of(self, tensor: &str) -> Self {
        Self { tensor: Some(tensor.into()), ..self }
    }

    pub fn of_side_file(self, path: &str) -> Self {
        Self { side_file: Some(path.into()), ..self }
    }

    pub fn is_of_side_file(&self, path: &str) -> bool {
        self.side_file.as_deref() == Some(path)
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.tensor {
            Some(tensor) => write!(f, "{tensor}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}
