//! A way in which llama.cpp departs from a model's config.

use std::fmt;

use serde_json::Value as Json;

use crate::display::human;
use crate::format::json;

/// A setting that llama.cpp is known to ignore, at a value where that changes what the model computes.
pub(super) struct Deviation {
    pub setting: &'static str,
    pub own: Json,
    pub built_in: Json,
    /// Whether llama.cpp cannot even load the model.
    pub is_fatal: bool,
}

impl Deviation {
    pub fn new(setting: &'static str, own: Json, built_in: Json) -> Self {
        Self { setting, own, built_in, is_fatal: false }
    }
}

impl fmt::Display for Deviation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shown = |value: &Json| human::truncate(&json::to_line(value), 80).into_owned();
        write!(f, "its `{}` is {}, and llama.cpp runs this family ", self.setting, shown(&self.own))?;
        match &self.built_in {
            Json::Null => write!(f, "without one"),
            built_in => write!(f, "only with {}", shown(built_in)),
        }
    }
}
