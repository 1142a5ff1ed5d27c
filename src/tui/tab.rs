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
}

impl Tab {
    pub const ALL: [Self; 7] = [
        Self::Overview,
        Self::Values,
        Self::Heatmap,
        Self::Rows,
        Self::Bytes,
        Self::Precision,
        Self::Spectrum,
    ];
}
