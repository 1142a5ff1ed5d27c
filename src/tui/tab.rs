//! The views of one tensor.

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
