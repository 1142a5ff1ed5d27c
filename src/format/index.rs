//! The index of a sharded model: which file holds each tensor.

use foldhash::HashMap;
use serde::Deserialize;

use crate::display::human;
use crate::error::{Result, bail, failure};
use crate::limits;
use crate::source::Source;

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

    /// Returns how many tensors the index places in each file.
    pub fn counts(&self) -> HashMap<&str, usize> {
        let mut counts = HashMap::default();
        for file in self.weight_map.values() {
            *counts.entry(&**file).or_default() += 1;
        }
        counts
    }

    /// Returns the distinct file names, in natural order.
    pub fn files(&self) -> Result<Vec<String>> {
        let counts = self.counts();
        if counts.len() as u64 > limits::SHARDS {
            bail!("it lists more than the limit of {} shards", human::grouped(limits::SHARDS));
        }
        let mut files: Vec<String> = counts.into_keys().map(Into::into).collect();
        files.sort_by(|a, b| human::natural_order(a, b));
        Ok(files)
    }
}
