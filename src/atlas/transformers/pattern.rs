//! A regular expression of transformers. It is compiled when it is first used, which for most is never.

use std::sync::OnceLock;

use fancy_regex::Regex;

#[derive(Debug, serde::Deserialize)]
#[serde(from = "String")]
pub struct NamePattern {
    text: String,
    compiled: OnceLock<Option<Regex>>,
}

/// Where a pattern matched a name.
pub(super) struct NameMatch<'a> {
    pub start: usize,
    pub text: &'a str,
}

impl From<String> for NamePattern {
    fn from(text: String) -> Self {
        Self { text, compiled: OnceLock::new() }
    }
}

impl NamePattern {
    pub(super) fn as_str(&self) -> &str {
        &self.text
    }

    pub(super) fn regex(&self) -> Option<&Regex> {
        // Names are ASCII, and Unicode's classes take ten times as long to compile.
        let in_ascii = || self.text.replace(r"\d", "[0-9]").replace(r"\w", "[0-9A-Za-z_]");
        self.compiled.get_or_init(|| Regex::new(&in_ascii()).ok()).as_ref()
    }

    pub(super) fn find<'a>(&self, name: &'a str) -> Option<NameMatch<'a>> {
        let found = self.regex()?.find(name).ok()??;
        Some(NameMatch { start: found.start(), text: found.as_str() })
    }

    /// Returns what the pattern's group of this `number` holds in `name`.
    pub(super) fn group<'a>(&self, name: &'a str, number: usize) -> Option<&'a str> {
        Some(self.regex()?.captures(name).ok()??.get(number)?.as_str())
    }

    pub fn is_in(&self, name: &str) -> bool {
        self.find(name).is_some()
    }
}
