//! `check`: everything that is wrong with a model, from one scan.

use std::io::Write;

use super::flags::{Paths, Style};
use super::table::Table;
use super::{Finding, console, unless_closed};
use crate::analysis::survey::Survey;
use crate::error::Result;
use crate::human;
use crate::output::json;
use crate::request::reading::Reading;

/// Find damage, NaN, infinities and zero rows
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tenzr-tui check download/ && echo whole")]
pub struct Request {
    #[command(flatten)]
    model: Paths,
    #[command(flatten)]
    style: Style,
}

pub fn run(request: &Request, reading: &Reading, out: &mut impl Write) -> Result<Finding> {
    let survey = Survey::new(request.model.open_quietly(reading)?);
    console::with_progress(|control| survey.run(control))?;
    unless_closed(print(&survey, request.style, out))?;
    Ok(if survey.problems().iter().any(|problem| problem.is_error()) {
        Finding::Fault
    } else {
        Finding::Fine
    })
}

fn print(survey: &Survey, style: Style, out: &mut impl Write) -> Result<()> {
    let problems = survey.problems();
    if style.json {
        return json::write(out, &serde_json::json!({ "scanned": survey.filled(), "problems": problems }));
    }
    writeln!(out, "{}: {}", human::printable(&survey.checkpoint.title), survey.verdict())?;
    let mut table = Table::new(&["severity", "code", "tensor", "message"]);
    for problem in problems {
        let tensor = problem.tensor.clone().unwrap_or_default();
        table.add([problem.severity.to_string(), problem.code.to_string(), tensor, problem.message.clone()]);
    }
    Ok(table.print(out)?)
}
