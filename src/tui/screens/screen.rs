//! What a screen is. Each has its own state and keys, and all are views of one [`Workspace`].

use crossterm::event::Event;
use ratatui::layout::Rect;
use ratatui::style::Style;

use crate::anatomy::Part;
use crate::error::Result;
use crate::tui::dialogs::form::Form;
use crate::tui::drawing::canvas::{Canvas, Cut, PaneSize};
use crate::tui::events::action::{Action, Pane};
use crate::tui::events::effect::JobRequest;
use crate::tui::events::keymap::Section;
use crate::tui::inspector::{Inspector, Target};
use crate::tui::workspace::Workspace;
use crate::tui::workspace::model::ChosenPart;

/// From this width on, two panes stand side by side.
const WIDE: u16 = 110;
/// Below this height, a narrow screen has room for one pane only.
const TALL: u16 = 28;
/// A list gains nothing from more columns than this.
const WIDEST_LIST: u32 = 110;

/// The static description of a screen, as an entry in the list of screens.
pub struct ScreenInfo {
    pub name: &'static str,
    pub help: &'static str,
    pub scope: ScreenScope,
    /// All of its keys, for the list of actions.
    pub keys: &'static [&'static Section],
    /// Creates the screen. It is called when the screen is first shown.
    pub make: fn(&Workspace) -> Box<dyn Screen>,
}

/// What a screen is about: what the header names, and what is reloaded or closed from it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ScreenScope {
    Model,
    Comparison,
    Series,
}

pub trait Screen {
    /// Updates the screen from the workspace. It is called before every frame, so it must be cheap when nothing
    /// changed.
    fn sync(&mut self, workspace: &Workspace);

    /// Returns the key bindings that apply now. If two sections bind a key, the earlier one wins.
    fn keys(&self) -> Vec<&'static Section>;

    /// Handles the screen's own commands, and motions and clicks in its own panes.
    fn act(&mut self, action: Action, context: &mut UpdateContext);

    /// Draws the screen without changing any state.
    fn draw(&self, context: &ViewContext, canvas: &mut Canvas, area: Rect);

    /// Called each time that the user switches to the screen.
    fn entered(&mut self, _context: &mut UpdateContext) {}

    /// Returns the entry of the current model under the cursor. Other screens and models then go to that tensor.
    fn current_entry(&self) -> Option<usize> {
        None
    }

    /// Returns what the inspector shows beside the screen. `side` chooses A, B or A−B of a pair.
    fn target<'a>(&'a self, _workspace: &'a Workspace, _side: usize) -> Option<Target<'a>> {
        None
    }

    /// Returns whether it has a second pane of its own, which can take the focus.
    fn has_own_detail(&self) -> bool {
        false
    }

    /// Returns the search or filter text of `pane`, or `None` if it has no search.
    fn search(&self, _pane: Pane) -> Option<&str> {
        None
    }

    fn set_search(&mut self, _pane: Pane, _text: &str) -> Result<()> {
        Ok(())
    }

    /// Takes the answer to [`Intent::AskSize`].
    fn set_size(&mut self, _text: &str) -> Result<()> {
        Ok(())
    }

    /// Called when the user has finished typing a search, or has cleared it.
    fn search_ended(&mut self, _context: &mut UpdateContext) {}

    /// Handles Esc by undoing one of the screen's own states, other than a search. Returns whether it handled the key.
    fn back(&mut self, _context: &mut UpdateContext) -> bool {
        false
    }

    /// Returns whether a text is being typed into it. Only its own keys apply then, and the others go to
    /// [`Self::take_text`].
    fn is_typing(&self) -> bool {
        false
    }

    /// Handles a paste, or a key while [`Self::is_typing`] is true.
    fn take_text(&mut self, _event: &Event, _context: &mut UpdateContext) {}

    /// Returns the text that the copy key puts on the clipboard.
    fn text_under_cursor(&self, workspace: &Workspace, pane: Pane) -> Option<String>;
}

/// The state that a screen may use while it handles an action.
pub struct UpdateContext<'a> {
    pub workspace: &'a mut Workspace,
    pub inspector: &'a Inspector,
    pub focus: Pane,
    /// The size of the pane that the action is for.
    pub pane_size: PaneSize,
    pub intents: Vec<Intent>,
}

/// A request from a screen to the rest of the explorer.
pub enum Intent {
    Launch(JobRequest),
    Open(Form),
    Say(String, Style),
    /// Goes to the current tensor in the list, and to the value at this position in it.
    ShowTensor(Option<u64>),
    /// Goes to the current tensor in the list, and to the rows that are nearest to this one.
    ShowNearestRows(u64),
    Copy(String),
    /// Asks for a size of memory in the footer.
    AskSize,
}

impl UpdateContext<'_> {
    pub fn launch(&mut self, job_request: JobRequest) {
        self.intents.push(Intent::Launch(job_request));
    }

    pub fn open(&mut self, form: Form) {
        self.intents.push(Intent::Open(form));
    }

    pub fn say(&mut self, message: impl Into<String>, style: Style) {
        self.intents.push(Intent::Say(message.into(), style));
    }

    /// Goes to a tensor of the current model, and to one of its values.
    pub fn show_tensor(&mut self, entry: usize, position: Option<u64>) {
        self.workspace.model_mut().wanted = Some(entry);
        self.intents.push(Intent::ShowTensor(position));
    }

    /// Goes to the list, and narrows it to the tensors of a part of the current model.
    pub fn show_part(&mut self, part: &Part) {
        let mut entries = part.entries.clone();
        entries.sort_unstable();
        self.show_tensor(part.entries[0], None);
        self.workspace.model_mut().part =
            Some(ChosenPart { name: part.label.clone() + &part.repeats_text(), entries }.into());
    }

    /// Scans the current model, unless that is under way or done.
    pub fn scan(&mut self) {
        let job_request = self.workspace.model_mut().scan();
        self.start_scan(job_request);
    }

    /// Scans these tensors of the current model, starting with the first.
    pub fn scan_entries(&mut self, entries: Vec<usize>) {
        let job_request = self.workspace.model_mut().scan_entries(entries);
        self.start_scan(job_request);
    }

    fn start_scan(&mut self, job_request: Option<JobRequest>) {
        self.workspace.revision += 1;
        self.intents.extend(job_request.map(Intent::Launch));
    }
}

/// The state that a screen may read while it draws.
pub struct ViewContext<'a> {
    pub workspace: &'a Workspace,
    pub inspector: &'a Inspector,
    pub focus: Pane,
    pub is_enlarged: bool,
}

pub struct Panes {
    pub list: Option<Rect>,
    pub detail: Option<Rect>,
}

impl ViewContext<'_> {
    /// Divides `area`, giving the list `percent` of a wide screen. A narrow one shows the pane with the focus,
    /// and what it has room for of the other.
    pub fn panes(&self, mut area: Rect, percent: u32) -> Panes {
        let is_wide = area.width >= WIDE;
        if self.focus == Pane::Detail && (self.is_enlarged || !is_wide) {
            return Panes { list: None, detail: Some(area) };
        }
        if self.is_enlarged {
            return Panes { list: Some(area), detail: None };
        }
        if is_wide {
            let width = (u32::from(area.width) * percent / 100).min(WIDEST_LIST);
            return Panes { list: Some(area.cut_left(width as u16)), detail: Some(area) };
        }
        let detail_rows = match area.height {
            0..18 => return Panes { list: Some(area), detail: None },
            // Enough for a tensor's figures and a histogram of five rows.
            18..TALL => 9,
            TALL.. => area.height / 2,
        };
        let detail = area.cut_bottom(detail_rows);
        Panes { list: Some(area), detail: Some(detail) }
    }
}
