//! The index of a sharded safetensors model: which file holds each tensor.

use foldhash::HashMap;
use serde::Deserialize;

use crate::error::{Result, bail, failure};
use crate::source::Source;
use crate::{human, limits};

#[derive(Deserialize)]
pub struct Index {
    pub weight_map: HashMap<Box<str>, Box<str>>,
}

impl Index {
    pub fn read(source: &Source) -> Result<Self> {
        let index: Self =
            super::json::read(source).map_err(|cause| failure!("this is not a shard index: {cause}"))?;
        if index.weight_map.len() as u64 > limits::TENSORS {
            bail!("it lists more than the limit of {} tensors", human::grouped(limits::TENSORS));
        }
        Ok(index)
    }

    /// Each file once, in natural order.
    pub fn files(&self) -> Vec<String> {
        let distinct: foldhash::HashSet<&str> = self.weight_map.values().map(|file| &**file).collect();
        let mut files: Vec<String> = distinct.into_iter().map(Into::into).collect();
        files.sort_by(|a, b| human::natural_order(a, b));
        files
    }
}
