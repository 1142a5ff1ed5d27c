//! `library`: the models under some folders, or in the stores of other programs.

use std::borrow::Cow;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use super::console;
use super::flags::Style;
use super::table::PrintedTable;
use crate::display::human;
use crate::error::{Error, Result, bail};
use crate::format::Format;
use crate::library::{self, Copies, Headers, Library, LibraryEntry, Root, Store};
use crate::output::json;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  tenzr-tui library\n  tenzr-tui library ~/models /mnt/checkpoints --duplicates"
)]
pub struct LibraryCommand {
    /// Folders to search [default: the Hugging Face cache, Ollama's store and LM Studio's]
    #[arg(value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    folders: Vec<PathBuf>,
    /// Find the models whose weight files have the same bytes. This reads those that could be the same
    #[arg(long)]
    duplicates: bool,
    #[command(flatten)]
    style: Style,
}

#[derive(Serialize)]
struct LibraryReport<'a> {
    models: Vec<ModelRow<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    duplicate_bytes: Option<u64>,
}

#[derive(Serialize)]
struct ModelRow<'a> {
    path: Cow<'a, str>,
    name: &'a str,
    store: Option<Store>,
    format: Option<Format>,
    architecture: Option<&'a str>,
    adapter: bool,
    parameters: Option<u64>,
    dtype: Option<&'a str>,
    bytes: u64,
    problem: Option<&'a str>,
    /// Null where copies were not looked for.
    same_as: Option<Vec<Cow<'a, str>>>,
}

pub fn run(request: &LibraryCommand, out: &mut impl Write) -> Result<()> {
    let library = Library::new(roots(&request.folders)?);
    console::with_progress(|control| library.scan(control))?;
    let mut models = library.models();
    models.sort_by(|a, b| a.store.cmp(&b.store).then_with(|| human::natural_order(&a.name, &b.name)));
    let find_copies = || console::with_progress(|control| library::copies(&models, control));
    let copies = request.duplicates.then(find_copies).transpose()?;
    if request.style.json {
        let rows = with_headers(&models).map(|(model, headers)| row(model, headers, copies.as_ref()));
        let duplicate_bytes = copies.as_ref().map(|copies| copies.spare_bytes);
        return json::write(out, &LibraryReport { models: rows.collect(), duplicate_bytes });
    }
    // Models in different folders may have the same name, so show their paths.
    print(&models, copies.as_ref(), request.folders.len() > 1, out)
}

fn roots(folders: &[PathBuf]) -> Result<Vec<Root>> {
    if folders.is_empty() {
        return Ok(library::stores());
    }
    for folder in folders {
        if !folder.exists() {
            return Err(Error::NotFound(folder.display().to_string()));
        }
        if let Err(cause) = folder.read_dir() {
            bail!("{}: cannot be searched for models: {cause}", folder.display());
        }
    }
    Ok(folders.iter().map(Root::of_folder).collect())
}

fn with_headers(models: &[Arc<LibraryEntry>]) -> impl Iterator<Item = (&LibraryEntry, &Headers)> {
    models.iter().filter_map(|model| Some((&**model, model.headers()?)))
}

fn row<'a>(model: &'a LibraryEntry, headers: &'a Headers, copies: Option<&'a Copies>) -> ModelRow<'a> {
    ModelRow {
        path: model.path.to_string_lossy(),
        name: &model.name,
        store: model.store,
        format: headers.format,
        architecture: headers.architecture.as_deref(),
        adapter: headers.is_adapter,
        parameters: headers.parameters,
        dtype: headers.dtype.as_deref(),
        bytes: headers.bytes,
        problem: headers.problem.as_deref(),
        same_as: copies.map(|copies| copies.of(model).iter().map(|path| path.to_string_lossy()).collect()),
    }
}

fn print(
    models: &[Arc<LibraryEntry>],
    copies: Option<&Copies>,
    with_paths: bool,
    out: &mut impl Write,
) -> Result<()> {
    #[rustfmt::skip]
    let mut table = PrintedTable::new(&[
        "model", "in", "family", ">parameters", "type", "format", ">size", "path", "same as", "problem",
    ]);
    for (model, headers) in with_headers(models) {
        let same_as = copies.map_or(&[][..], |copies| copies.of(model));
        table.add([
            model.name.clone(),
            model.store.map_or("", Store::label).into(),
            headers.family(),
            headers.parameters.map(human::magnitude).unwrap_or_default(),
            headers.dtype.clone().unwrap_or_default(),
            headers.format.map_or("", |format| format.label()).into(),
            human::bytes(headers.bytes),
            if with_paths { model.path.display().to_string() } else { String::new() },
            human::some_of(same_as.iter().map(|path| path.display()), 2),
            headers.problem.clone().unwrap_or_default(),
        ]);
    }
    table.print(out)?;
    let bytes = with_headers(models).map(|(_, headers)| headers.bytes).fold(0, u64::saturating_add);
    write!(out, "{}, {}", human::counted(models.len(), "model"), human::bytes(bytes))?;
    if let Some(copies) = copies {
        write!(out, "; copies take {}", human::bytes(copies.spare_bytes))?;
    }
    Ok(writeln!(out)?)
}
