//! The dialog that starts a comparison.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::text::Span;

use super::command;
use super::form::{Field, Form, Kind, Purpose};
use crate::analysis::compare::{Comparison, Settings};
use crate::checkpoint::{Checkpoint, models_in};
use crate::control::Control;
use crate::error::{Result, bail};
use crate::output::export::ExportFormat;
use crate::source::Place;
use crate::tui::canvas::{Canvas, Cut};
use crate::tui::effect::{Errand, Job, Landing, Outcome};
use crate::tui::theme;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::workspace::Workspace;

const WITH: usize = 0;
const TENSORS: usize = 1;

#[derive(clap::Parser)]
struct Arguments {
    other: Option<OsString>,
    #[command(flatten)]
    settings: Settings,
}

struct Comparing {
    own: Arc<Checkpoint>,
    others: Vec<Arc<Checkpoint>>,
    /// The tensor under the cursor, which a dump is held against.
    current: String,
}

pub fn form(workspace: &Workspace) -> Form {
    let model = workspace.model();
    let (own, marked, current) = (&model.checkpoint, &model.marked(), model.current);
    let others: Vec<_> = workspace.others().cloned().collect();
    let folder = Path::new(own.address()).parent().unwrap_or(Path::new(""));
    let children = Place::Local(Path::new(".").join(folder)).children().unwrap_or_default();
    let siblings = models_in(&children)
        .into_iter()
        .map(|name| folder.join(name))
        .filter(|path| own.inputs().all(|input| input != path));
    let mut offered: Vec<String> =
        others.iter().map(|other| other.address().to_string_lossy().into()).collect();
    offered.extend(
        siblings
            .map(|path| path.display().to_string())
            .filter(|path| others.iter().all(|other| other.address() != path.as_str())),
    );
    let first = offered.first().cloned().unwrap_or_default();
    let fields = vec![
        Field::new("With", "", Kind::Path(offered), &first, "a model, a dump or hf://OWNER/REPO"),
        Field::new("Tensors", "-t", Kind::Words, &command::patterns(own, marked), "all; or names and globs"),
        Field::new("atol", "--atol", Kind::Text, "", "0"),
        Field::new("rtol", "--rtol", Kind::Text, "", "0"),
        Field::new("Rename", "--rename", Kind::Text, "", "none; or REGEX=REPLACEMENT"),
    ];
    Form::new(
        format!("Compare {}", own.title),
        Comparing { own: own.clone(), others, current: command::patterns(own, current.as_slice()) },
        fields,
        6,
    )
}

impl Purpose for Comparing {
    fn command(&self) -> Option<Vec<String>> {
        Some(command::start("diff", &self.own))
    }

    fn adjust(&self, fields: &mut [Field], changed: usize) {
        let is_dump = ExportFormat::of_path(Path::new(fields[WITH].value()))
            .is_some_and(|format| format.layout(0, 0).is_some());
        if changed == WITH && is_dump && fields[TENSORS].value().is_empty() {
            fields[TENSORS].set(&self.current);
        }
    }

    fn preview(&self, canvas: &mut Canvas, mut area: Rect, arguments: Vec<String>, _: Cursor) {
        let other = match command::parse::<Arguments>(&arguments) {
            Ok(arguments) => arguments.other.unwrap_or_default(),
            Err(cause) => return canvas.note(area, &cause.to_string(), theme::BAD),
        };
        canvas.line(
            area.cut_top(1),
            vec![Span::styled("A ", theme::ACCENT), self.own.address().to_string_lossy().into()],
        );
        canvas.line(area.cut_top(2), vec![Span::styled("B ", theme::SECOND), other.to_string_lossy().into()]);
        let text = "Tensors are paired by name, and across Hugging Face and GGUF conventions. Errors are relative to A. \
                    Tab completes the path, or steps through the open and neighbouring models.";
        canvas.paragraph(area, text, theme::DIM);
    }

    fn prepare(&self, arguments: &[String], _: &Control) -> Result<Errand> {
        let Arguments { other: Some(other), settings } = command::parse(arguments)? else {
            bail!("Name the model to compare with.")
        };
        if !other.to_string_lossy().contains("://") && !Path::new(&other).exists() {
            bail!("{}: no such file", other.display());
        }
        let is_usable = |open: &&Arc<Checkpoint>| open.address() == other && open.verify().is_ok();
        let (own, open) = (self.own.clone(), self.others.iter().find(is_usable).cloned());
        let job = Job::at_once(format!("open {}", other.display()), move |_| {
            let opened =
                if open.is_some() { None } else { Some(Arc::new(Checkpoint::open(&other, own.options())?)) };
            let sides = [own.clone(), open.or(opened.clone()).unwrap_or(own)];
            Ok(Outcome::Paired {
                comparison: Comparison::new(sides, &settings)?.into(),
                opened,
                landing: Landing::Top,
            })
        });
        Ok(Errand::reading(job, 0))
    }
}
