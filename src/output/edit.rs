//! Edit: a model under other names and metadata, with every value copied byte for byte.

use std::path::Path;
use std::sync::Arc;

use foldhash::HashSet;

use super::export::refuse_foreign_name;
use super::model::{Container, ModelFormat, NewModel, OutputTarget, Site};
use super::plan::{Body, Plan, TensorFile};
use crate::checkpoint::{Checkpoint, Origin};
use crate::control::Control;
use crate::error::{Remedy, Result, bail, refuse};
use crate::format::{Code, Problem};
use crate::{family, human};

/// The plan that writes `view`, which is a checkpoint with edits.
pub fn plan(view: &Arc<Checkpoint>, target: &OutputTarget, control: &Control) -> Result<Plan> {
    let address = view.address().display();
    let base = view.edit().map_or(view, |(_, base)| base);
    if matches!(base.origin, Origin::Derived { .. }) {
        bail!("{address}: an edit changes no value, so it cannot merge an adapter. A cast does that");
    }
    view.require_all_files(&[])?;
    let format = output_format(view, &target.site)?;
    let keys_of_side_files =
        view.edit().into_iter().flat_map(|(edit, _)| &edit.keys).filter(|key| key.file.is_some());
    let lost = human::some_of(keys_of_side_files.map(|change| &change.key), 3);
    if matches!(target.site, Site::File(_)) && !lost.is_empty() {
        refuse!(
            Remedy::WriteFolder,
            "{address}: one file has no place for what is kept beside the weights: {lost}"
        );
    }
    let container = Container::new(format, None)?;
    let mut pieces = Vec::with_capacity(view.entries.len());
    for entry in &view.entries {
        control.check()?;
        pieces.extend(container.keep(view, entry)?);
    }
    let surroundings = target.site.surroundings();
    let mut plan = NewModel::new(view, format, pieces, surroundings)?.lay_out(view, target)?;
    plan.is_a_copy = true;
    if target.site == Site::InPlace {
        spare_unchanged_files(&mut plan, base);
        require_nothing_lost(&plan)?;
    }
    plan.notes.extend(new_mismatches(view, base));
    Ok(plan)
}

/// In place there is no original to go back to, so a file is not rewritten if some of it would not be copied.
fn require_nothing_lost(plan: &Plan) -> Result<()> {
    let is_lost =
        |problem: &&Problem| matches!(problem.code, Code::TrailingBytes | Code::BadText | Code::DuplicateKey);
    match plan.source.problems.iter().find(is_lost).filter(|_| plan.shards() > 0) {
        Some(problem) => {
            let address = plan.source.address().display();
            refuse!(Remedy::NameOutput, "{address}: {problem}. An edit in place would lose that for good")
        }
        None => Ok(()),
    }
}

/// A note if the changes set the tensors against the model's own settings.
fn new_mismatches(view: &Checkpoint, base: &Checkpoint) -> Option<String> {
    let mut found = family::problems(view);
    found.retain(Problem::is_error);
    if found.is_empty() {
        return None;
    }
    let known: HashSet<String> = family::problems(base).iter().map(Problem::to_string).collect();
    found.retain(|problem| !known.contains(&problem.to_string()));
    Some(format!("after this edit the model may not load: {}", family::summary(&found)?))
}

/// The source's own, or safetensors for a format that is only read.
fn output_format(view: &Checkpoint, site: &Site) -> Result<ModelFormat> {
    let own = ModelFormat::of(view.format);
    if own.is_none() && *site == Site::InPlace {
        let address = view.address().display();
        let format = view.format.label();
        refuse!(
            Remedy::NameOutput,
            "{address}: {format} files are only read, so the edit must go to safetensors"
        );
    }
    let format = own.unwrap_or(ModelFormat::Safetensors);
    if let Site::File(path) = site {
        refuse_foreign_name(path)?;
        if ModelFormat::of_path(path).is_some_and(|asked| asked != format) {
            bail!(
                "{}: an edit of this model is a .{} file. A cast changes the format",
                path.display(),
                format.extension()
            );
        }
    }
    Ok(format)
}

/// A change to `config.json`, or to the first part of a split GGUF, should not cost a copy of the model.
fn spare_unchanged_files(plan: &mut Plan, base: &Checkpoint) {
    let view = plan.source.clone();
    let has_same_names =
        view.entries.iter().map(|entry| &entry.name).eq(base.entries.iter().map(|entry| &entry.name));
    if !has_same_names {
        return;
    }
    let has_same_keys = view.metadata == base.metadata;
    let is_edited = |name: &Path| view.replaced_side_files().any(|(edited, _)| name.as_os_str() == edited);
    let mut pieces = std::mem::take(&mut plan.pieces).into_iter();
    for mut file in std::mem::take(&mut plan.files) {
        let Body::Tensors(tensors) = &mut file.body else {
            // What is left out here is the index, which lists the same names.
            if is_edited(&file.name) {
                plan.files.push(file);
            }
            continue;
        };
        let own: Vec<_> = pieces.by_ref().take(tensors.pieces.len()).collect();
        if !has_same_keys && !has_same_header(tensors, &file.name, base) {
            tensors.pieces = plan.pieces.len()..plan.pieces.len() + own.len();
            plan.pieces.extend(own);
            plan.files.push(file);
        }
    }
    if has_same_keys {
        plan.notes.clear();
    }
}

fn has_same_header(new: &TensorFile, name: &Path, base: &Checkpoint) -> bool {
    let old = base.files.iter().find(|file| name.as_os_str() == file.name.as_str());
    old.is_some_and(|old| old.source.head(new.header.len() as u64).is_ok_and(|head| *head == new.header))
}
