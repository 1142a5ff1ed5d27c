//! A formula of the settings, as the atlas writes it: `["*", "num_attention_heads", "head_dim"]`.

use serde_json::Value as Json;

use super::value::Value;

#[derive(Debug, serde::Deserialize)]
#[serde(from = "Json")]
pub(super) enum Formula {
    /// A number, a flag, null, or text in single quotes.
    Constant(Value),
    /// A setting, or one of these: `config` for all settings, `#…` for a loop's variable, `$…` for an argument of
    /// the class, `%…` for a formula under the entry's `let`, and `?` for what is not known.
    Name(Box<str>),
    Call(Box<str>, Vec<Formula>),
}

impl From<Json> for Formula {
    fn from(json: Json) -> Self {
        match json {
            Json::String(text) => match text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
                Some(quoted) => Self::Constant(Value::text(quoted)),
                None => Self::Name(text.into()),
            },
            Json::Array(parts) => {
                let mut parts = parts.into_iter();
                let operation = parts.next().unwrap_or_default();
                Self::Call(operation.as_str().unwrap_or_default().into(), parts.map(Self::from).collect())
            }
            constant => Self::Constant(constant.into()),
        }
    }
}

impl Formula {
    pub fn as_name(&self) -> Option<&str> {
        if let Self::Name(name) = self { Some(name) } else { None }
    }
}
