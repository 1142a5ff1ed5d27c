//! The views of one tensor.

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum Tab {
    #[default]
    Overview,
    Values,
    Heatmap,
    Rows,
    Bytes,
    Precision,
    Spectrum,
    /// The tensor's attention heads or experts, if it has either.
    Groups,
}

impl Tab {
    pub const ALL: [Self; 8] = [
        Self::Overview,
        Self::Values,
        Self::Heatmap,
        Self::Rows,
        Self::Bytes,
        Self::Precision,
        Self::Spectrum,
        Self::Groups,
    ];
}
