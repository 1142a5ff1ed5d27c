//! `meta`: the metadata of a model, or one value of it.

use std::borrow::Cow;
use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use super::console;
use super::flags::{Paths, Style};
use super::table::PrintedTable;
use crate::checkpoint::Checkpoint;
use crate::display::human;
use crate::error::{Result, bail};
use crate::format::metadata::Value;
use crate::format::{Format, Metadata};
use crate::output::json;
use crate::request::reading::Reading;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  tenzr-tui meta model.gguf tokenizer.chat_template")]
#[command(override_usage = "tenzr-tui meta [OPTIONS] <PATH>... [KEY]")]
pub struct MetaCommand {
    #[command(flatten)]
    model: Paths,
    #[command(flatten)]
    style: Style,
}

const PREVIEW_WIDTH: usize = 72;

/// Removes and returns the last argument as the key, unless it is the only argument or an existing model file.
fn take_key(arguments: &mut Vec<OsString>) -> Option<String> {
    let is_shard = |last: &OsString| {
        Format::of_model_name(&last.to_string_lossy()).is_some() && Path::new(last).exists()
    };
    let has_path = arguments.len() > 1;
    arguments.pop_if(|last| has_path && !is_shard(last)).map(|key| key.to_string_lossy().into())
}

pub fn run(
    MetaCommand { mut model, style }: MetaCommand,
    reading: &Reading,
    out: &mut impl Write,
) -> Result<()> {
    let key = take_key(&mut model.paths);
    let checkpoint = model.open(reading)?;
    let is_table = key.is_none() && !style.json;
    let mut all = if is_table { checkpoint.flat_listing() } else { checkpoint.listing() };
    // The tokenizer is read only if the answer may be in it.
    if key.as_ref().is_none_or(|key| find(&all, key).is_none()) {
        let (late, problems) = checkpoint.late_listing();
        all.0.extend(late.0);
        console::say_problems(&problems);
    }
    let Some(key) = key else { return print_all(&checkpoint, &all, style, out) };
    let Some(value) = find(&all, &key) else {
        let near = human::nearest(&key, all.0.iter().map(|(key, _)| &**key));
        let hint = if near.is_empty() { "; it has no metadata".into() } else { format!(". Nearest: {near}") };
        bail!("{}: no key is named `{key}`{hint}", checkpoint.address().display());
    };
    if style.json {
        return json::write(out, &Metadata(vec![(key.into(), value.into_owned())]));
    }
    print_value(&value, out)
}

/// Returns the value of `key`, which may continue into a JSON value, as in `config.text_config.hidden_size`.
fn find<'a>(all: &'a Metadata, key: &str) -> Option<Cow<'a, Value>> {
    if let Some(value) = all.get(key) {
        return Some(Cow::Borrowed(value));
    }
    all.0.iter().find_map(|(outer, value)| {
        let path = key.strip_prefix(&**outer)?.strip_prefix('.')?;
        let Value::Json(json) = value else { return None };
        let inner = json.pointer(&format!("/{}", path.replace('.', "/")))?;
        Some(Cow::Owned(Value::from_json(inner.clone())))
    })
}

fn print_all(checkpoint: &Checkpoint, all: &Metadata, style: Style, out: &mut impl Write) -> Result<()> {
    if style.json {
        return json::write(out, all);
    }
    let mut table = PrintedTable::new(&["key", "type", "value"]);
    for (key, value) in all.distinct() {
        let mut shown = value.preview(PREVIEW_WIDTH);
        if let Some(gloss) = checkpoint.gloss(key, value) {
            shown = format!("{shown}  {}", human::truncate(&gloss, PREVIEW_WIDTH));
        }
        table.add([key.to_string(), value.type_name(), shown]);
    }
    Ok(table.print(out)?)
}

fn print_value(value: &Value, out: &mut impl Write) -> Result<()> {
    match value {
        // If the output is redirected, write the stored bytes exactly, with no escaping and no newline.
        Value::Text(bytes) if !io::stdout().is_terminal() => out.write_all(bytes)?,
        Value::Array(_) | Value::Json(_) => json::write(out, value)?,
        _ => writeln!(out, "{}", human::printable_lines(&value.to_string()))?,
    }
    Ok(())
}
