//! Two checkpoints side by side: a table, a map, and the metadata that changed.

mod keys;
mod pairs;
mod view;

use ratatui::layout::Rect;
use ratatui::text::Span;

use keys::{Aspect, Command};
use pairs::Pairs;

use crate::checkpoint::select::Filter;
use crate::engine::State;
use crate::error::Result;
use crate::tui::action::{Action, Pane};
use crate::tui::canvas::{Canvas, Cut};
use crate::tui::dialogs::report;
use crate::tui::effect::Landing;
use crate::tui::inspector::Target;
use crate::tui::keymap::Section;
use crate::tui::screen::{Listing, Scene, Scope, Screen, Turn};
use crate::tui::theme;
use crate::tui::workspace::Workspace;

pub static LISTING: Listing = Listing {
    name: "Compare",
    help: "the comparison",
    scope: Scope::Comparison,
    keys: &[&keys::COMPARISON, &keys::MAP],
    make: |_| Box::new(CompareScreen::default()),
};

#[derive(Default)]
struct CompareScreen {
    /// `None` while there is no comparison, or its files have changed.
    pairs: Option<Pairs>,
    revision: u64,
}

impl Screen for CompareScreen {
    fn sync(&mut self, workspace: &Workspace) {
        let Some(compared) = workspace.compared.as_ref().filter(|compared| compared.stale.is_none()) else {
            return self.pairs = None;
        };
        match &mut self.pairs {
            Some(pairs) if pairs.comparison.id == compared.comparison.id => {
                if self.revision != workspace.revision {
                    pairs.refresh();
                }
            }
            _ => {
                let pairs =
                    self.pairs.insert(Pairs::new(compared.comparison.clone(), compared.ticket.clone()));
                if compared.landing == Landing::Map {
                    pairs.show(Aspect::Map);
                }
            }
        }
        self.revision = workspace.revision;
    }

    fn keys(&self) -> Vec<&'static Section> {
        match self.pairs.as_ref().map(|pairs| pairs.aspect) {
            None => Vec::new(),
            Some(Aspect::Map) => vec![&keys::MAP, &keys::COMPARISON],
            Some(_) => vec![&keys::COMPARISON],
        }
    }

    fn act(&mut self, action: Action, turn: &mut Turn) {
        let Some(pairs) = &mut self.pairs else { return };
        match action.as_own() {
            Some(Command::SaveReport) if pairs.ticket.state() == State::Done => {
                turn.open(report::form(&pairs.comparison))
            }
            Some(Command::SaveReport) => turn.say("Only a finished comparison can be saved", theme::WARNING),
            None if action == Action::Enter => pairs.open_cell(),
            _ => pairs.apply(action, turn.extent),
        }
    }

    fn target<'a>(&'a self, _: &'a Workspace, side: usize) -> Option<Target<'a>> {
        let pairs = self.pairs.as_ref().filter(|pairs| pairs.is_list())?;
        Target::of_pair(&pairs.comparison, pairs.current()?, side)
    }

    fn search(&self, _: Pane) -> Option<&str> {
        Some(&self.pairs.as_ref().filter(|pairs| pairs.is_list())?.filter.text)
    }

    fn set_search(&mut self, _: Pane, text: &str) -> Result<()> {
        let Some(pairs) = &mut self.pairs else { return Ok(()) };
        let entries = pairs.comparison.sides.iter().flat_map(|side| &side.entries);
        pairs.set_filter(Filter::while_typing(text, entries)?);
        Ok(())
    }

    fn back(&mut self, _: &mut Turn) -> bool {
        let Some(pairs) = self.pairs.as_mut().filter(|pairs| pairs.aspect != Aspect::Table) else {
            return false;
        };
        pairs.show(Aspect::Table);
        true
    }

    fn text_under_cursor(&self, _: &Workspace, _: Pane) -> Option<String> {
        let pairs = self.pairs.as_ref()?;
        Some(pairs.comparison.pairs[pairs.current()?].name().into())
    }

    fn draw(&self, scene: &Scene, canvas: &mut Canvas, area: Rect) {
        let Some(pairs) = &self.pairs else { return draw_invitation(scene.workspace, canvas, area) };
        let area = pairs.draw_verdict(canvas, area);
        let Some(target) = self.target(scene.workspace, scene.inspector.side) else {
            return pairs.draw(canvas, area);
        };
        let panes = scene.panes(area, 57);
        if let Some(area) = panes.list {
            pairs.draw(canvas, area);
        }
        if let Some(area) = panes.detail {
            scene.inspector.draw(canvas, area, &target);
        }
    }
}

fn draw_invitation(workspace: &Workspace, canvas: &mut Canvas, area: Rect) {
    let mut area = canvas.pane(area, Pane::List, "Compare", &[]);
    area.cut_top(1);
    if workspace.pairing.as_ref().is_some_and(|ticket| !ticket.is_over()) {
        return canvas.note(area, "Pairing the tensors…", theme::DIM);
    }
    for (key, text) in [
        ("d", " compares this model with another, in any format."),
        ("=", " on two tensors in the list compares those two."),
    ] {
        canvas.line(area.cut_top(1), vec![Span::styled(key, theme::KEY), text.into()]);
    }
}
