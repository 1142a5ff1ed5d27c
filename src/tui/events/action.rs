//! What a key or a click asks for.

use std::any::Any;

pub use super::tab::Tab;

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum Pane {
    #[default]
    List,
    Detail,
    Dialog,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Motion {
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    First,
    Last,
}

/// An element that the grid can jump to.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Landmark {
    Least,
    Greatest,
    NextNonFinite,
    LargestDifference,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Action {
    // For the pane that has the focus.
    Move(Motion),
    /// A click on this row, or this element.
    Pick(u64),
    PickCell(usize, usize),
    /// A click on the heading of this column.
    SortBy(usize),
    Enter,
    Search,
    Copy,
    Complete,

    // For the explorer as a whole.
    Back,
    OtherPane,
    Enlarge,
    /// Shows the screen with this index in the list of screens.
    Show(usize),
    Help,
    Quit,
    Interrupt,
    Suspend,
    Jobs,
    CancelJob,

    // For the open models.
    Open,
    Close,
    StepModel(isize),
    Reload,
    ToggleRaw,
    Cast,
    Compare,
    Merge,
    ChooseImportance,
    Undo,
    WriteChanges,

    // For the inspector.
    ShowTab(Tab),
    StepTab(isize),
    Fetch,
    Zoom(i32),
    WholeRange,
    ToggleScale,
    NextSide,
    GoTo,
    RowStart,
    RowEnd,
    StepSlice(i64),
    Jump(Landmark),
    Select,
    Pooling,
    SaveImage,

    /// A command that one screen defines for itself.
    Own(OwnCommand),
}

/// Marks the commands of one screen. They are told apart by their type at run time, so without this bound a key
/// could be bound to a type that no screen asks for, such as a reference, and do nothing.
pub trait ScreenCommand: Any + Copy + Send + Sync {}

#[derive(Debug, Clone, Copy)]
pub struct OwnCommand(&'static (dyn Any + Send + Sync));

impl PartialEq for OwnCommand {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::addr_eq(self.0, other.0)
    }
}

impl Action {
    pub const fn own<C: ScreenCommand>(command: &'static C) -> Self {
        Self::Own(OwnCommand(command))
    }

    /// Returns the screen's own command, if this is one of type `C`.
    pub fn as_own<C: ScreenCommand>(self) -> Option<C> {
        let Self::Own(OwnCommand(command)) = self else { return None };
        command.downcast_ref().copied()
    }
}

/// Returns the item `by` positions after `current` in `all`, wrapping around at both ends.
pub fn cycled<T: Copy + PartialEq>(all: &[T], current: T, by: isize) -> T {
    let at = all.iter().position(|&item| item == current).unwrap_or(0);
    all[(at as isize + by).rem_euclid(all.len() as isize) as usize]
}
