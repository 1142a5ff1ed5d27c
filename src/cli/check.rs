//! `check`: scans each model once and reports every problem found.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashSet;
use serde::Serialize;

use super::flags::Style;
use super::table::PrintedTable;
use super::{Finding, console, ignore_closed_pipe};
use crate::analysis::survey::{Survey, summary};
use crate::check;
use crate::checkpoint::all_models;
use crate::display::human;
use crate::error::{Error, Result};
use crate::format::{Code, Format, Problem};
use crate::output::json;
use crate::request::reading::Reading;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tenzr-tui check download/ && echo whole\n  tenzr-tui check *.gguf")]
pub struct CheckCommand {
    /// Files, folders, hf://OWNER/REPO or URLs; every model and variant in a folder is checked
    #[arg(required = true, value_name = "PATH", value_hint = clap::ValueHint::AnyPath)]
    paths: Vec<OsString>,
    /// Also fail on warnings, and on anything that could not be checked
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    style: Style,
}

/// What was found in one model.
#[derive(Serialize)]
struct Checked {
    path: String,
    scanned: usize,
    verdict: String,
    unchecked: Vec<String>,
    #[serde(skip)]
    title: String,
    #[serde(skip)]
    problems: Vec<Problem>,
}

#[derive(Serialize)]
struct CheckReport<'a> {
    scanned: usize,
    problems: Vec<ModelProblem<'a>>,
    models: &'a [Checked],
}

#[derive(Serialize)]
struct ModelProblem<'a> {
    model: &'a str,
    #[serde(flatten)]
    problem: &'a Problem,
}

/// Runs `check`. If a path cannot be checked, the others still are, and the command then fails.
pub fn run(request: &CheckCommand, reading: &Reading, out: &mut impl Write) -> Result<Finding> {
    let mut checker =
        Checker { reading, checked: Vec::new(), covered: HashSet::default(), ggufs: Vec::new() };
    let mut failures = Vec::new();
    for path in &request.paths {
        if let Err(failure) = checker.check_path(path) {
            failures.push(failure);
        }
    }
    let checked = checker.finish();
    if !checked.is_empty() {
        ignore_closed_pipe(if request.style.json {
            print_json(&checked, out)
        } else {
            print(&checked, out)
        })?;
    }
    if let Some(last) = failures.pop() {
        for failure in failures {
            console::say("error", failure);
        }
        return Err(last);
    }
    let has_error = |model: &Checked| model.problems.iter().any(Problem::is_error);
    let has_doubt = |model: &Checked| !model.problems.is_empty() || !model.unchecked.is_empty();
    let fails = checked.iter().any(|model| has_error(model) || request.strict && has_doubt(model));
    Ok(if fails { Finding::Fault } else { Finding::Fine })
}

struct Checker<'a> {
    reading: &'a Reading,
    checked: Vec<Checked>,
    /// The files of the models checked so far, so that a glob of shards checks their model only once.
    covered: HashSet<PathBuf>,
    /// Each GGUF with its index in `checked`. A multimodal projector is checked against the models that are given with
    /// it.
    ggufs: Vec<(usize, Survey)>,
}

impl Checker<'_> {
    fn finish(mut self) -> Vec<Checked> {
        for (place, survey) in &self.ggufs {
            let models = self.ggufs.iter().map(|(_, other)| &*other.checkpoint);
            if let Some(problem) = check::projector_problem(&survey.checkpoint, models) {
                let model = &mut self.checked[*place];
                model.problems.push(problem);
                model.verdict = summary(&model.problems) + &survey.coverage();
            }
        }
        self.checked
    }

    fn check_path(&mut self, path: &OsStr) -> Result<()> {
        if self.covered.contains(Path::new(path)) {
            return Ok(());
        }
        let models = console::with_progress(|_| all_models(path))?;
        for model in &models {
            match self.check_model(model) {
                Ok(()) => {}
                // Among several, a model that does not even open is a finding about the folder.
                Err(cause) if models.len() > 1 && !matches!(cause, Error::Changed(_)) => {
                    self.checked.push(Checked::unopened(model, &cause));
                }
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }

    fn check_model(&mut self, address: &OsString) -> Result<()> {
        let is_first = self.checked.is_empty();
        let survey = console::with_progress(|control| {
            let checkpoint = if is_first {
                self.reading.open_first(std::slice::from_ref(address))?
            } else {
                self.reading.open_other(address)?
            };
            let survey = Survey::new(Arc::new(checkpoint));
            survey.run(control)?;
            Ok::<_, Error>(survey)
        })?;
        self.covered.extend(survey.checkpoint.inputs().map(Into::into));
        self.checked.push(Checked {
            path: shown(address),
            scanned: survey.filled(),
            verdict: survey.verdict(),
            unchecked: survey.unchecked().to_vec(),
            title: survey.checkpoint.title.clone(),
            problems: survey.problems().into_iter().cloned().collect(),
        });
        if survey.checkpoint.format == Format::Gguf {
            self.ggufs.push((self.checked.len() - 1, survey));
        }
        Ok(())
    }
}

impl Checked {
    fn unopened(address: &OsStr, cause: &Error) -> Self {
        Self {
            path: shown(address),
            scanned: 0,
            verdict: "1 error; it could not be read".into(),
            unchecked: Vec::new(),
            title: shown(address),
            problems: vec![Problem::error(Code::Unloadable, cause.to_string())],
        }
    }
}

/// Returns `address` for display. The password and query of a URL are removed, since they may be secrets.
fn shown(address: &OsStr) -> String {
    let text = address.to_string_lossy();
    match url::Url::parse(&text) {
        Ok(url) if url.scheme().starts_with("http") => crate::source::Locator::Web(url).to_string(),
        _ => text.into(),
    }
}

fn print_json(models: &[Checked], out: &mut impl Write) -> Result<()> {
    let mut problems = Vec::new();
    for model in models {
        problems.extend(model.problems.iter().map(|problem| ModelProblem { model: &model.path, problem }));
    }
    json::write(
        out,
        &CheckReport { scanned: models.iter().map(|model| model.scanned).sum(), problems, models },
    )
}

fn print(models: &[Checked], out: &mut impl Write) -> Result<()> {
    if let [only] = models {
        return print_model(&only.title, only, out);
    }
    for model in models {
        print_model(&model.path, model, out)?;
        if !model.problems.is_empty() {
            writeln!(out)?;
        }
    }
    let found = summary(models.iter().flat_map(|model| &model.problems));
    let partly = models.iter().filter(|model| !model.unchecked.is_empty()).count();
    let gaps = if partly > 0 { format!("; {partly} not checked in full") } else { String::new() };
    Ok(writeln!(out, "{}: {found}{gaps}", human::counted(models.len(), "model"))?)
}

fn print_model(name: &str, model: &Checked, out: &mut impl Write) -> Result<()> {
    writeln!(out, "{}: {}", human::printable(name), model.verdict)?;
    let mut table = PrintedTable::new(&["severity", "code", "tensor", "message"]);
    for problem in &model.problems {
        let tensor = problem.tensor.clone().unwrap_or_default();
        table.add([problem.severity.to_string(), problem.code.to_string(), tensor, problem.message.clone()]);
    }
    table.print(out)?;
    if !model.unchecked.is_empty() {
        writeln!(out, "not checked: {}", human::printable(&model.unchecked.join("; ")))?;
    }
    Ok(())
}
