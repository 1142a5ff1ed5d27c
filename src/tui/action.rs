//! What a key or a click asks for.

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum Screen {
    #[default]
    Tensors,
    Map,
    Metadata,
    Check,
    Compare,
}

impl Screen {
    pub const ALL: [Self; 5] = [Self::Tensors, Self::Map, Self::Metadata, Self::Check, Self::Compare];
}

/// A view of one tensor.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum Tab {
    #[default]
    Overview,
    Values,
    Heatmap,
    Bytes,
    Precision,
    Spectrum,
}

impl Tab {
    pub const ALL: [Self; 6] =
        [Self::Overview, Self::Values, Self::Heatmap, Self::Bytes, Self::Precision, Self::Spectrum];
}

/// A view of a comparison.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum Aspect {
    #[default]
    Table,
    Unpaired,
    Map,
    Metadata,
}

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
    Move(Motion),
    /// A click on this row, or this element.
    Pick(u64),
    PickCell(usize, usize),
    Enter,
    Back,
    OtherPane,
    Enlarge,
    Show(Screen),
    ShowTab(Tab),
    StepTab(isize),
    ShowAspect(Aspect),
    Help,
    Quit,
    Interrupt,
    Suspend,

    Open,
    Close,
    StepModel(isize),
    Reload,
    ToggleRaw,
    Fetch,
    Jobs,
    CancelJob,
    Export,
    Cast,
    Compare,
    Pin,
    Copy,
    Scan,

    Filter,
    Mark,
    MarkAll,
    Flatten,
    FoldAll,
    Sort,
    SortBy(usize),
    Reverse,
    HideEqual,
    Metric,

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
    Complete,
}

/// The one after `current` in `all`, or `by` places on, around the ends.
pub fn cycled<T: Copy + PartialEq>(all: &[T], current: T, by: isize) -> T {
    let at = all.iter().position(|&item| item == current).unwrap_or(0);
    all[(at as isize + by).rem_euclid(all.len() as isize) as usize]
}
