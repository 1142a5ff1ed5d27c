//! A conversation, as a chat template gets it.

use serde_json::{Map, Value as Json, json};

use crate::error::{Result, bail};

const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

/// The `messages`, and any other variables for the template, such as `tools`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Chat(Map<String, Json>);

impl Chat {
    /// Creates a chat from a list of messages, or from an object that has one under `messages`.
    pub fn from_json(json: Json) -> Result<Self> {
        let variables = match json {
            Json::Object(variables) => variables,
            messages => Map::from_iter([("messages".into(), messages)]),
        };
        let is_message = |message: &Json| message["role"].is_string();
        match variables.get("messages").and_then(Json::as_array) {
            Some(messages) if !messages.is_empty() && messages.iter().all(is_message) => Ok(Self(variables)),
            _ => bail!(r#"a chat is a list of messages such as {{"role": "user", "content": "Hello"}}"#),
        }
    }

    /// Creates a chat from the role and the text of each turn.
    pub fn of_turns<'a>(turns: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let messages = turns.into_iter().map(|(role, content)| json!({"role": role, "content": content}));
        Self(Map::from_iter([("messages".into(), messages.collect())]))
    }

    /// Parses a text in which a line such as `user: Hello` starts a turn. Any text before the first such line is a user
    /// turn.
    pub fn of_script(script: &str) -> Self {
        let mut turns: Vec<(&str, String)> = Vec::new();
        for line in script.split('\n') {
            let start = line.split_once(':').and_then(|(name, text)| {
                Some((*ROLES.iter().find(|role| role.eq_ignore_ascii_case(name))?, text))
            });
            match (start, turns.last_mut()) {
                (Some((role, text)), _) => turns.push((role, text.strip_prefix(' ').unwrap_or(text).into())),
                (None, Some((_, text))) => text.extend(["\n", line]),
                (None, None) => turns.push(("user", line.into())),
            }
        }
        let awaits_answer = turns.last().is_none_or(|(role, _)| *role != "assistant");
        let chat = Self::of_turns(turns.iter().map(|(role, text)| (*role, text.as_str())));
        if awaits_answer { chat } else { chat.finished() }
    }

    /// Returns the chat with the template variable `variable` set to `value`.
    pub fn with(mut self, variable: &str, value: impl Into<Json>) -> Self {
        self.0.insert(variable.into(), value.into());
        self
    }

    /// Returns the chat without the generation prompt, which is added by default.
    pub fn finished(self) -> Self {
        self.with("add_generation_prompt", false)
    }

    pub(super) fn has_tools(&self) -> bool {
        self.0.get("tools").is_some_and(|tools| !tools.is_null())
    }

    /// Returns the defaults that transformers always defines, followed by the chat's own variables, which override
    /// them.
    pub(super) fn variables(&self) -> impl Iterator<Item = (String, Json)> {
        let defaults =
            [("tools", Json::Null), ("documents", Json::Null), ("add_generation_prompt", true.into())];
        defaults.into_iter().map(|(name, value)| (name.into(), value)).chain(self.0.clone())
    }
}
