//! Plans an edit, which changes tensor names and metadata and copies every value byte for byte.

use std::sync::Arc;

use foldhash::HashSet;

use super::export::refuse_foreign_name;
use super::model::{Container, ModelDestination, ModelFormat, NewModel, OutputTarget};
use super::plan::Plan;
use crate::checkpoint::{Checkpoint, Origin};
use crate::compute::control::Control;
use crate::display::human;
use crate::error::{Remedy, Result, bail, refuse};
use crate::format::{Code, Problem};
use crate::{assessment, check};

/// Returns the plan that writes `view`, which is a checkpoint with edits.
pub fn plan(view: &Arc<Checkpoint>, target: &OutputTarget, control: &Control) -> Result<Plan> {
    let address = view.address().display();
    let base = view.edit().map_or(view, |(_, base)| base);
    if matches!(base.origin, Origin::Derived { .. }) {
        bail!("{address}: an edit changes no value, so it cannot merge an adapter. A cast does that");
    }
    view.require_all_files(&[])?;
    if view.entries.is_empty() && !base.entries.is_empty() {
        bail!("{address}: this edit would drop every tensor");
    }
    let format = output_format(view, &target.site)?;
    let keys_of_side_files =
        view.edit().into_iter().flat_map(|(edit, _)| &edit.keys).filter(|key| key.file.is_some());
    let lost = human::some_of(keys_of_side_files.map(|change| &change.key), 3);
    if matches!(target.site, ModelDestination::File(_)) && !lost.is_empty() {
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
    let output_kind = target.site.output_kind();
    let mut plan = NewModel::new(view, format, pieces, output_kind)?.lay_out(view, target)?;
    plan.is_a_copy = true;
    if target.site == ModelDestination::InPlace {
        require_nothing_lost(&plan)?;
    }
    plan.notes.extend(new_mismatches(view, base));
    Ok(plan)
}

/// Fails if rewriting the file would drop something, such as trailing bytes. An edit in place leaves no original to go
/// back to.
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

/// Returns a note if the edit introduces errors, such as tensors that no longer agree with the model's settings.
fn new_mismatches(view: &Checkpoint, base: &Checkpoint) -> Option<String> {
    let mut found = assessment::findings(view).problems;
    found.retain(Problem::is_error);
    if found.is_empty() {
        return None;
    }
    let known: HashSet<String> = assessment::findings(base).problems.iter().map(Problem::to_string).collect();
    found.retain(|problem| !known.contains(&problem.to_string()));
    Some(format!("after this edit the model may not load: {}", check::summary(&found)?))
}

/// Returns the source's own format, or safetensors if that format cannot be written.
fn output_format(view: &Checkpoint, site: &ModelDestination) -> Result<ModelFormat> {
    let own = ModelFormat::of(view.format);
    if own.is_none() && *site == ModelDestination::InPlace {
        let address = view.address().display();
        let format = view.format.label();
        refuse!(
            Remedy::NameOutput,
            "{address}: {format} files are only read, so the edit must go to safetensors"
        );
    }
    let format = own.unwrap_or(ModelFormat::Safetensors);
    if let ModelDestination::File(path) = site {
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
