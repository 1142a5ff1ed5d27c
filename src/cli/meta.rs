//! `meta`: the metadata of a model, or one value of it.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use super::flags::{Paths, Style};
use super::table::Table;
use crate::error::{Result, bail};
use crate::format::metadata::Value;
use crate::format::{Format, Metadata};
use crate::human;
use crate::output::json;
use crate::request::reading::Reading;

/// Show metadata, or the raw value of one key
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tenzr-tui meta model.gguf tokenizer.chat_template")]
#[command(override_usage = "tenzr-tui meta [OPTIONS] <PATH>... [KEY]")]
pub struct Request {
    #[command(flatten)]
    model: Paths,
    #[command(flatten)]
    style: Style,
}

/// The last argument, unless it is the only one or a shard that a shell glob gave.
fn take_key(arguments: &mut Vec<OsString>) -> Option<String> {
    let is_shard = |last: &OsString| {
        Format::of_model_name(&last.to_string_lossy()).is_some() && Path::new(last).exists()
    };
    let has_path = arguments.len() > 1;
    arguments.pop_if(|last| has_path && !is_shard(last)).map(|key| key.to_string_lossy().into())
}

pub fn run(Request { mut model, style }: Request, reading: &Reading, out: &mut impl Write) -> Result<()> {
    let key = take_key(&mut model.paths);
    let checkpoint = model.open(reading)?;
    let all = Metadata(checkpoint.metadata.distinct().cloned().chain(checkpoint.config_items()).collect());
    let Some(key) = key else {
        if style.json {
            return json::write(out, &all);
        }
        let mut table = Table::new(&["key", "type", "value"]);
        all.0
            .iter()
            .for_each(|(key, value)| table.add([key.to_string(), value.type_name(), value.preview(72)]));
        return Ok(table.print(out)?);
    };
    let Some(value) = all.get(&key) else {
        let near = human::nearest(&key, all.0.iter().map(|(key, _)| &**key));
        let hint = if near.is_empty() { "; it has no metadata".into() } else { format!(". Nearest: {near}") };
        bail!("{}: no key is named `{key}`{hint}", checkpoint.address().display());
    };
    match value {
        _ if style.json => json::write(out, &Metadata(vec![(key.into(), value.clone())]))?,
        // Sent to a file, text is the bytes that the model holds and nothing more.
        Value::Text(bytes) if !io::stdout().is_terminal() => out.write_all(bytes)?,
        Value::Array(_) | Value::Json(_) => json::write(out, value)?,
        _ => writeln!(out, "{}", human::printable_lines(&value.to_string()))?,
    }
    Ok(())
}
