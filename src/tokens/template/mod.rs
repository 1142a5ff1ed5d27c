//! Chat templates, run by `minijinja` as transformers runs them with Jinja.
//!
//! A template comes from a file that nobody has vetted. It has no loader and no function that reads anything,
//! and it is stopped at the limits in [`crate::limits`].

mod python;
mod syntax;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{AutoEscape, Environment, ErrorKind, State, Value};
use serde_json::{Map, Value as Json};
pub use syntax::{Syntax, highlight};

use super::chat::Chat;
use crate::checkpoint::companions::tokenizer::key;
use crate::display::human;
use crate::error::{Error, Result, bail, failure};
use crate::format::{Metadata, quotable};
use crate::limits;

/// The stack size of the template thread. Parsing, printing and dropping a value all recurse. Only the pages that are
/// used take memory.
const STACK_BYTES: usize = 256 << 20;
/// The steps that each byte of a chat adds to the limit.
const STEPS_PER_BYTE: u64 = 4;
/// The time limit for each `limits::TEMPLATE_STEPS` steps. It is needed because comparing large values takes more time
/// than its steps account for.
const TIME: Duration = Duration::from_millis(900);
const TOOL_USE: &str = "tokenizer.chat_template.tool_use";

#[derive(Clone, Copy, PartialEq)]
pub struct Template<'a>(pub &'a str);

impl<'a> Template<'a> {
    /// Returns the template in `keys` that transformers would use for `chat`.
    pub fn for_chat(keys: &'a Metadata, chat: &Chat) -> Result<Self> {
        let for_tools = keys.text(TOOL_USE).filter(|_| chat.has_tools());
        for_tools.or(keys.text(key::TEMPLATE)).map(Self).ok_or_else(|| failure!("it has no chat template"))
    }

    /// Every template among `keys`, by its key.
    pub fn all(keys: &'a Metadata) -> BTreeMap<&'a str, Self> {
        let of_templates = keys.distinct().filter(|(key, _)| key.starts_with(key::TEMPLATE));
        of_templates.filter_map(|(key, value)| Some((&**key, Self(value.as_str()?)))).collect()
    }

    /// Renders `chat` as text. `named_tokens` gives variables such as `bos_token`.
    pub fn render(self, chat: &Chat, named_tokens: &BTreeMap<String, String>) -> Result<String> {
        let mut context: Map<String, Json> =
            named_tokens.iter().map(|(role, token)| (role.clone(), token.as_str().into())).collect();
        context.extend(chat.variables());
        let steps =
            limits::TEMPLATE_STEPS + STEPS_PER_BYTE * Json::from(context.clone()).to_string().len() as u64;
        self.with_compiled(steps, move |template| template.render(Serde(context)))
    }

    /// Returns the variables that the template reads but does not set. Fails if it cannot be parsed.
    pub fn variables(self) -> Result<BTreeSet<String>> {
        self.with_compiled(limits::TEMPLATE_STEPS, |template| {
            let is_builtin = |name: &String| environment_names().contains(name);
            Ok(template.undeclared_variables(false).into_iter().filter(|name| !is_builtin(name)).collect())
        })
    }

    /// Compiles the template and calls `work` with it, on a thread with a large stack that is abandoned if it times
    /// out.
    fn with_compiled<T: Send + 'static>(
        self,
        steps: u64,
        work: impl FnOnce(minijinja::Template) -> Result<T, minijinja::Error> + Send + 'static,
    ) -> Result<T> {
        if self.0.len() > limits::TEMPLATE_BYTES {
            bail!("it is longer than the limit of {}", human::bytes(limits::TEMPLATE_BYTES as u64));
        }
        let source = with_guards(&self.0.replace("\r\n", "\n"))?;
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            let outcome = environment(steps).and_then(|it| it.template_from_str(&source).and_then(work));
            _ = sender.send(outcome.map_err(|cause| explained(&cause, steps)));
        })?;
        let time = TIME.mul_f64(steps as f64 / limits::TEMPLATE_STEPS as f64);
        receiver.recv_timeout(time).unwrap_or_else(|cause| match cause {
            mpsc::RecvTimeoutError::Timeout => bail!("it does not finish within the limit of time"),
            mpsc::RecvTimeoutError::Disconnected => bail!("the template engine failed on it"),
        })
    }
}

fn environment(steps: u64) -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(steps));
    environment.add_function("_copied", |state: &State, value: &Value| copied(state, value, 0));
    environment
        .add_function("_checked", |state: &State, value: Value| copied(state, &value, 0).map(|_| value));
    python::add_to(&mut environment);
    Ok(environment)
}

/// The names of the functions that every template has.
fn environment_names() -> BTreeSet<String> {
    environment(0).iter().flat_map(Environment::globals).map(|(name, _)| name.into()).collect()
}

fn explained(error: &minijinja::Error, steps: u64) -> Error {
    let is_out_of_fuel = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source())
        .any(|error| {
            error.downcast_ref().is_some_and(|it: &minijinja::Error| it.kind() == ErrorKind::OutOfFuel)
        });
    if is_out_of_fuel {
        let memory = human::bytes(steps * limits::TEMPLATE_BYTES_PER_STEP);
        return failure!("it needs more than the limit of {} steps or {memory}", human::grouped(steps));
    }
    let cause = error.detail().map_or_else(|| error.kind().to_string(), |detail| quotable(detail).into());
    match error.line() {
        Some(line) => failure!("{cause} (line {line})"),
        None => failure!("{cause}"),
    }
}

/// Returns `source` with a guard around the value of each `set`, and with transformers' `generation` blocks turned into
/// `with` blocks.
///
/// `minijinja` would overflow the stack on a value that holds itself or is nested without end. A template can
/// only build one by assigning, so each value is measured there, and a namespace is given a copy.
fn with_guards(source: &str) -> Result<String> {
    let mut guarded = String::new();
    let mut copied_to = 0;
    for tag in syntax::tags(source).into_iter().filter(|tag| tag.is_statement) {
        let code = &source[tag.code.clone()];
        let (target, rest) = code.split_at(code.find(['=', '|']).unwrap_or(code.len()));
        let is_attribute = target.contains('.');
        let replacement = match (syntax::first_word(code), rest.strip_prefix('=')) {
            ("generation" | "endgeneration", _) => code.replace("generation", "with"),
            ("set", Some(value)) if is_attribute => format!("{target}= _copied(({value})) "),
            ("set", Some(value)) => format!("{target}= _checked(({value})) "),
            ("set", None) if is_attribute && !rest.is_empty() => {
                bail!("it assigns a filtered block to a namespace, which is not supported")
            }
            _ => continue,
        };
        guarded.extend([&source[copied_to..tag.code.start], &replacement]);
        copied_to = tag.code.end;
    }
    Ok(guarded + &source[copied_to..])
}

/// Returns a deep copy of `value`. Each item counts against the limit of steps.
fn copied(state: &State, value: &Value, depth: usize) -> Result<Value, minijinja::Error> {
    if depth > limits::TEMPLATE_NESTING {
        return Err(python::invalid("a value is nested too deeply"));
    }
    state.consume_fuel(1)?;
    let inner = |item: Value| copied(state, &item, depth + 1);
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter()?.map(inner).collect::<Result<Vec<_>, _>>().map(Value::from)
        }
        ValueKind::Map => {
            let pair = |key: Value| Ok((inner(key.clone())?, inner(value.get_item(&key)?)?));
            value.try_iter()?.map(pair).collect::<Result<Vec<_>, _>>().map(Value::from_pairs)
        }
        _ => Ok(value.clone()),
    }
}
