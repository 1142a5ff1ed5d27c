//! A tensor whose place in its file is looked up when it is first read.
//!
//! A distributed checkpoint has a header before each of its boxes, and may have a million of them.

use std::sync::{Arc, OnceLock};

use super::{Tensor, View};
use crate::dtype::DType;
use crate::error::Result;
use crate::shape;
use crate::source::Source;

pub(super) struct Deferred {
    pub source: Arc<Source>,
    open: Box<dyn Fn() -> Result<Tensor> + Send + Sync>,
    pub opened: OnceLock<Tensor>,
}

impl Deferred {
    /// Opens the tensor on first use. A failure is not cached, since it may be a cancel or a lost connection.
    pub fn open(&self) -> Result<&Tensor> {
        if let Some(tensor) = self.opened.get() {
            return Ok(tensor);
        }
        let tensor = (self.open)()?;
        Ok(self.opened.get_or_init(|| tensor))
    }
}

impl Tensor {
    /// Creates a tensor that calls `open` on its first read. `open` must return a tensor of this shape and type in
    /// `source`.
    pub fn deferred(
        shape: &[u64],
        dtype: DType,
        source: Arc<Source>,
        open: impl Fn() -> Result<Self> + Send + Sync + 'static,
    ) -> Self {
        let deferred = Deferred { source, open: Box::new(open), opened: OnceLock::new() };
        Self::new(shape, dtype, dtype.bytes_for(shape::len(shape)), View::Deferred(Arc::new(deferred)))
    }
}
