//! Random models, and ports of them made by plain indexing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{items, save};

pub const WIDTH: usize = 32;
pub const HEADS: usize = 4;
pub const LAYERS: usize = 3;

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % end as u64) as usize
    }

    /// Bell-shaped, with a deviation of 0.05.
    pub fn array(&mut self, shape: &[usize]) -> Array {
        let mut value =
            || (0..3).map(|_| self.below(1 << 20) as f32 / (1 << 20) as f32 - 0.5).sum::<f32>() / 10.0;
        Array { shape: shape.into(), values: (0..shape.iter().product()).map(|_| value()).collect() }
    }
}

#[derive(Clone)]
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

impl Array {
    pub fn map(&self, change: impl Fn(f32) -> f32) -> Self {
        Self { shape: self.shape.clone(), values: self.values.iter().map(|&value| change(value)).collect() }
    }

    /// Along the first axis.
    pub fn picked(&self, rows: impl IntoIterator<Item = usize>) -> Self {
        let width = self.values.len() / self.shape[0];
        let values: Vec<f32> =
            rows.into_iter().flat_map(|row| self.values[row * width..][..width].to_vec()).collect();
        Self { shape: [&[values.len() / width], &self.shape[1..]].concat(), values }
    }

    pub fn transposed(&self) -> Self {
        let [rows, columns] = self.shape[..] else { return self.clone() };
        let values = (0..rows * columns).map(|at| self.values[at % rows * columns + at / rows]).collect();
        Self { shape: vec![columns, rows], values }
    }

    pub fn joined(parts: &[&Self]) -> Self {
        let rows = parts.iter().map(|part| part.shape[0]).sum();
        let values = parts.iter().flat_map(|part| part.values.clone()).collect();
        Self { shape: [&[rows], &parts[0].shape[1..]].concat(), values }
    }

    pub fn interleaved(&self, other: &Self) -> Self {
        let rows = self.shape[0];
        Self::joined(&[self, other]).picked((0..2 * rows).map(|at| at / 2 + at % 2 * rows))
    }

    /// As llama.cpp orders the rows of queries.
    pub fn by_heads(&self) -> Self {
        let size = self.shape[0] / HEADS;
        self.picked((0..self.shape[0]).map(|at| at / size * size + at % size / 2 + at % 2 * size / 2))
    }
}

pub type Model = BTreeMap<String, Array>;

pub fn original(seed: u64) -> Model {
    let mut random = Random(seed);
    let mut model = Model::from([("embed".into(), random.array(&[40, WIDTH]))]);
    for layer in 0..LAYERS {
        let mut add = |role: &str, array: Array| model.insert(format!("layers.{layer}.{role}"), array);
        for (role, rows) in [("q", WIDTH), ("k", 16), ("v", 16), ("gate", 64), ("up", 64), ("o", WIDTH)] {
            add(&format!("{role}.weight"), random.array(&[rows, WIDTH]));
            add(&format!("{role}.bias"), random.array(&[rows]));
        }
        for expert in 0..3 {
            add(&format!("experts.{expert}.weight"), random.array(&[24, WIDTH]));
        }
        add("norm", random.array(&[WIDTH]));
        add("decay", random.array(&[4]));
    }
    model
}

/// Renamed, permuted, fused, interleaved, stacked, transposed, scaled and shifted.
pub fn ported(source: &Model) -> Model {
    let mut port = Model::from([("table".into(), source["embed"].map(|value| value * 5.6))]);
    for layer in 0..LAYERS {
        let part = |role: &str| &source[&format!("layers.{layer}.{role}")];
        let mut add = |role: &str, array: Array| port.insert(format!("block_{layer}/{role}"), array);
        for (leaf, end) in [("weight", "w"), ("bias", "b")] {
            let own = |role: &str| part(&format!("{role}.{leaf}"));
            add(&format!("mix/{end}"), Array::joined(&[&own("q").by_heads(), own("k"), own("v")]));
            add(&format!("wide/{end}"), own("gate").interleaved(own("up")));
            add(&format!("out/{end}"), own("o").transposed());
        }
        let experts = Array::joined(&[0, 1, 2].map(|expert| part(&format!("experts.{expert}.weight"))));
        add("stack", Array { shape: vec![3, 24, WIDTH], ..experts });
        add("scale", part("norm").map(|value| value + 1.0));
        add("rate", part("decay").map(|value| -value.exp()));
    }
    port
}

pub fn write(folder: &Path, name: &str, model: &Model) -> PathBuf {
    let path = folder.join(format!("{name}.safetensors"));
    let tensors: Vec<_> =
        model.iter().map(|(name, array)| (&**name, &*array.shape, &*array.values)).collect();
    save(&path, &tensors);
    path
}

/// The names on `side` of the rows that are no match, each once and in order. `-` stands for none.
pub fn mismatches<'a>(report: &'a Value, side: &str) -> Vec<&'a str> {
    let is_match = |row: &&Value| ["equal", "close", "expected"].contains(&row["status"].as_str().unwrap());
    let rows = items(&report["tensors"]).iter().filter(|row| !is_match(row));
    let mut names: Vec<&str> = rows.map(|row| row[side].as_str().unwrap_or("-")).collect();
    names.sort_unstable();
    names.dedup();
    names
}
