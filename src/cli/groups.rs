//! `--by`, which `stats` and `diff` share: the figures of each head or expert.

use std::io::Write;

use super::table::PrintedTable;
use crate::analysis::groups::GroupBy;
use crate::display::human::significant;
use crate::error::{Result, bail};
use crate::output::groups::GroupRow;
use crate::request::writing::one_of;

const DIGITS: usize = 5;

#[derive(clap::Args)]
pub struct GroupFlag {
    /// Also show statistics for each attention head, or for each expert
    #[arg(long, value_name = "UNIT", value_parser = one_of(vec![(GroupBy::Head, "head", ""), (GroupBy::Expert, "expert", "")]))]
    pub by: Option<GroupBy>,
}

impl GroupFlag {
    /// Fails if `--by` was given and no tensor has such groups, so that the flag is not silently ignored.
    pub fn require_any<'a>(&self, mut rows: impl Iterator<Item = &'a Vec<GroupRow>>) -> Result<()> {
        match self.by {
            Some(by) if rows.all(Vec::is_empty) => {
                bail!(
                    "no {}s are known in these tensors; `summary` shows what is known of the model",
                    by.noun()
                )
            }
            _ => Ok(()),
        }
    }

    /// Prints one table for all tensors, so that experts look the same whether they are separate tensors or stacked.
    pub fn print<'a>(
        &self,
        tensors: impl Iterator<Item = (&'a str, &'a [GroupRow])>,
        out: &mut impl Write,
    ) -> Result<()> {
        let Some(by) = self.by else { return Ok(()) };
        let mut table = PrintedTable::new(&["tensor", by.noun(), ">l2", ">max |x|", ">rel. error"]);
        for (name, rows) in tensors {
            for row in rows {
                let figures = [Some(row.l2), Some(row.max_abs), row.rel_l2];
                let figures = figures
                    .map(|figure| figure.map(|figure| significant(figure, DIGITS)).unwrap_or_default());
                table.add([name.into(), row.name.clone()].into_iter().chain(figures));
            }
        }
        writeln!(out)?;
        Ok(table.print(out)?)
    }
}
