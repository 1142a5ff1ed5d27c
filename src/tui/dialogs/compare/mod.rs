//! The dialog that starts a comparison.

mod preview;

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use ratatui::layout::Rect;

use self::preview::Preview;
use super::form::{Field, FieldKind, Fields, Form, Marks, Purpose};
use super::{command, importance};
use crate::adapter;
use crate::analysis::compare::Comparison;
use crate::checkpoint::{Checkpoint, models_in};
use crate::compute::control::Control;
use crate::error::{Result, bail};
use crate::output::export::ExportFormat;
use crate::request::compare::Comparing;
use crate::source::Locator;
use crate::tui::drawing::canvas::Canvas;
use crate::tui::events::effect::{Job, JobOutcome, JobRequest, JumpTarget};
use crate::tui::widgets::cursor::Cursor;
use crate::tui::workspace::Workspace;

const WITH: &str = "With";
const TENSORS: &str = "Tensors";
const ADAPTER: &str = "Adapter";
/// The labels of the rename fields. Each field appears once the one before it is filled.
const RULES: [&str; 4] = ["Rename", "Rename 2", "Rename 3", "Rename 4"];

#[derive(clap::Parser)]
struct CompareArguments {
    other: Option<OsString>,
    #[arg(long)]
    lora: Option<OsString>,
    #[command(flatten)]
    comparing: Comparing,
}

/// The models that the dialog can compare without opening them again.
struct Models {
    own: Arc<Checkpoint>,
    others: Vec<Arc<Checkpoint>>,
    /// The models that the preview opened last. They are cached so that typing a rule does not reopen them.
    recent: Mutex<Vec<Arc<Checkpoint>>>,
}

struct CompareForm {
    models: Arc<Models>,
    marks: Marks,
    /// The pattern for the tensor under the cursor. A dump is compared with that tensor by default.
    current: String,
}

pub fn form(workspace: &Workspace) -> Form {
    let model = workspace.model();
    let own = &model.checkpoint;
    let others: Vec<_> = workspace.others().cloned().collect();
    let offered = offered(own, &others);
    let first = others
        .first()
        .map(|other| address(other))
        .or_else(|| most_similar_name(own, &offered))
        .unwrap_or_default();
    let marks = Marks::of(own, &model.marked());
    let adapters =
        others.iter().filter(|other| adapter::is_adapter(other)).map(|other| address(other)).collect();
    let matrix = workspace.importance.as_ref().map(|matrix| address(matrix.file())).unwrap_or_default();
    let switch = |label, off, on, flag| Field::choice(label, "", &[(off, ""), (on, flag)], "");

    let mut fields = vec![
        Field::new(
            WITH,
            "",
            FieldKind::Path(offered),
            &first,
            "a model, an adapter, a dump or hf://OWNER/REPO",
        ),
        marks.field("all; or names and globs"),
    ];
    fields.extend(
        RULES.map(|label| Field::new(label, "--rename", FieldKind::Text, "", "none; or REGEX=REPLACEMENT")),
    );
    let mut with_adapter = Field::new(
        ADAPTER,
        "--lora",
        FieldKind::Path(adapters),
        "",
        "none; or one for A, to check that B is its merge",
    );
    with_adapter.is_hidden = adapter::is_adapter(own) || own.derivation::<adapter::Applied>().is_some();
    fields.extend([
        with_adapter,
        Field::new(
            "Imatrix",
            "--imatrix",
            FieldKind::Path(importance::nearby(own)),
            &matrix,
            "none; or an imatrix",
        ),
        switch("Moved", "differs", "matches", "--by-values"),
        switch("Rounding", "differs", "matches", "--rounding"),
        switch("Settings", "count", "do not count", "--tensors-only"),
        Field::new("atol", "--atol", FieldKind::Text, "", "0"),
        Field::new("rtol", "--rtol", FieldKind::Text, "", "0"),
    ]);
    let models = Arc::new(Models { own: own.clone(), others, recent: Mutex::default() });
    let purpose = CompareForm { models, marks, current: command::patterns(own, model.current.as_slice()) };
    Form::new(format!("Compare {}", own.title), purpose, fields, 7)
}

fn address(checkpoint: &Checkpoint) -> String {
    checkpoint.address().to_string_lossy().into()
}

/// Returns the addresses to offer: the other open models, then the models in the same folder as `own`.
fn offered(own: &Checkpoint, others: &[Arc<Checkpoint>]) -> Vec<String> {
    let mut offered: Vec<String> = others.iter().map(|other| address(other)).collect();
    let folder = Path::new(own.address()).parent().unwrap_or(Path::new(""));
    let children = Locator::Local(Path::new(".").join(folder)).children().unwrap_or_default();
    for path in models_in(&children).into_iter().map(|name| folder.join(name)) {
        let text = path.display().to_string();
        if own.inputs().all(|input| input != path) && !offered.contains(&text) {
            offered.push(text);
        }
    }
    offered
}

/// Returns the path whose file name shares the longest prefix with that of `own`, if it is at least 4 characters.
fn most_similar_name(own: &Checkpoint, paths: &[String]) -> Option<String> {
    const FEWEST_SHARED: usize = 4;
    let file_name =
        |path: &OsStr| Path::new(path).file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let own = file_name(own.address());
    let shared = |path: &&String| {
        own.chars().zip(file_name(path.as_ref()).chars()).take_while(|(a, b)| a == b).count()
    };
    paths.iter().rev().max_by_key(shared).filter(|path| shared(path) >= FEWEST_SHARED).cloned()
}

fn is_url(address: &OsStr) -> bool {
    address.to_string_lossy().contains("://")
}

impl Models {
    fn among(models: &[Arc<Checkpoint>], address: &OsStr) -> Option<Arc<Checkpoint>> {
        models.iter().find(|model| model.address() == address && model.verify().is_ok()).cloned()
    }

    fn already_open(&self, address: &OsStr) -> Option<Arc<Checkpoint>> {
        Self::among(&self.others, address)
    }

    fn open(&self, address: &OsStr) -> Result<Arc<Checkpoint>> {
        let recent = || self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(open) = self.already_open(address).or_else(|| Self::among(&recent(), address)) {
            return Ok(open);
        }
        let opened = Arc::new(crate::description::optimizer::open(address, self.own.options())?);
        let mut recent = recent();
        // The cache holds two models: B, and A's adapter.
        recent.truncate(1);
        recent.insert(0, opened.clone());
        Ok(opened)
    }

    /// Opens and returns sides A and B. If `lora` is given, A is the current model with that adapter applied.
    fn sides(&self, other: &OsStr, lora: Option<&OsStr>) -> Result<[Arc<Checkpoint>; 2]> {
        let own = match lora {
            Some(lora) => adapter::apply(&self.own, &self.open(lora)?, 1.0)?.into(),
            None => self.own.clone(),
        };
        Ok([own, self.open(other)?])
    }
}

impl Purpose for CompareForm {
    fn command(&self) -> Option<Vec<String>> {
        let own = &self.models.own;
        own.edit().is_none().then(|| command::start("diff", own))
    }

    fn adjust(&self, fields: &mut [Field], changed: usize) {
        let is_dump = ExportFormat::of_path(Path::new(fields.named(WITH).value()))
            .is_some_and(|format| format.layout(0, 0).is_some());
        if fields[changed].label() == WITH && is_dump && fields.named(TENSORS).value().is_empty() {
            fields.named(TENSORS).set(&self.current);
        }
        for labels in RULES.windows(2) {
            let is_unused = labels.iter().all(|label| fields.named(label).value().is_empty());
            fields.named(labels[1]).is_hidden = is_unused;
        }
    }

    fn preview(&self, canvas: &mut Canvas, area: Rect, arguments: Vec<String>, scroll: Cursor) {
        Preview { models: self.models.clone(), marks: self.marks.clone(), arguments }
            .draw(canvas, area, scroll);
    }

    fn prepare(&self, arguments: &[String], _: &Control) -> Result<JobRequest> {
        let CompareArguments { other: Some(other), lora, comparing } = command::parse(arguments)? else {
            bail!("Name the model to compare with.")
        };
        let sides = self.models.sides(&other, lora.as_deref())?;
        let opened = self.models.already_open(&other).is_none().then(|| sides[1].clone());
        let comparison = Arc::new(Comparison::new(sides, &comparing.criteria()?)?);
        let jump = if comparison.shows_adapter { JumpTarget::Map } else { JumpTarget::Top };
        let job = Job::at_once("start the comparison", move |_| {
            Ok(JobOutcome::Paired { comparison, opened, jump })
        });
        Ok(JobRequest::reading(job, 0))
    }
}
