//! The questions about one tensor.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use super::{Query, Subject, SubjectId};
use crate::analysis::census::Census;
use crate::analysis::filters::{FilterSheet, Kernels, TileWindow};
use crate::analysis::heatmap::{Heatmap, Pooling, heatmap};
use crate::analysis::histogram::{Histogram, body_range, histogram};
use crate::analysis::moments::{Moments, moments};
use crate::analysis::quantiles::quantiles;
use crate::analysis::rows::{Ranking, RowMeasure, RowTable};
use crate::analysis::spectrum::{Spectrum, spectrum};
use crate::analysis::survey::Survey;
use crate::checkpoint::Checkpoint;
use crate::codec::Number;
use crate::compute::control::Control;
use crate::description::row_tokens;
use crate::error::{Result, bail};
use crate::format::metadata::Array;
use crate::tensor::{Span, Tensor};
use crate::tokens::Vocabulary;

/// Returns the result of `read`, or an error if the tensor's file changed during the read.
pub fn verified<T>(tensor: &Tensor, control: &Control, read: impl FnOnce(&Tensor) -> Result<T>) -> Result<T> {
    control.expect(tensor.bytes());
    let found = read(tensor);
    tensor.verify()?;
    found
}

#[derive(Hash)]
pub struct StatisticsQuery(pub Subject);

pub struct TensorSummary {
    pub moments: Moments,
    /// The range without the far tails.
    pub body: (f64, f64),
}

impl Query for StatisticsQuery {
    type Answer = TensorSummary;

    fn answer(&self, control: &Control) -> Result<TensorSummary> {
        verified(&self.0.tensor, control, |tensor| {
            let moments = moments(tensor, control)?;
            Ok(TensorSummary { body: body_range(tensor, &moments)?, moments })
        })
    }
}

#[derive(Hash)]
pub struct Counts {
    subject: Subject,
    range: [u64; 2],
    bins: usize,
}

impl Counts {
    pub fn new(subject: &Subject, (low, high): (f64, f64), bins: usize) -> Self {
        Self { subject: subject.clone(), range: [low.to_bits(), high.to_bits()], bins: bins.max(1) }
    }
}

impl Query for Counts {
    type Answer = Histogram;

    fn answer(&self, control: &Control) -> Result<Histogram> {
        let [low, high] = self.range.map(f64::from_bits);
        verified(&self.subject.tensor, control, |tensor| histogram(tensor, (low, high), self.bins, control))
    }
}

/// Asks for a [`Census`]. For a tensor that supports one, it replaces every [`Counts`] and [`Percentiles`] query.
#[derive(Hash)]
pub struct Codes(pub Subject);

impl Query for Codes {
    type Answer = Option<Census>;

    fn answer(&self, control: &Control) -> Result<Option<Census>> {
        verified(&self.0.tensor, control, |tensor| Census::of(tensor, control))
    }
}

/// Asks for the quantiles at [`Self::SHARES`]. The number is the tensor's count of finite values.
#[derive(Hash)]
pub struct Percentiles(pub Subject, pub u64);

impl Percentiles {
    pub const SHARES: [f64; 3] = [0.01, 0.5, 0.99];
}

impl Query for Percentiles {
    type Answer = Vec<Number>;

    fn answer(&self, control: &Control) -> Result<Vec<Number>> {
        verified(&self.0.tensor, control, |tensor| quantiles(tensor, self.1, &Self::SHARES, control))
    }
}

/// Asks for the values in a few ranges of positions.
#[derive(Hash)]
pub struct ValuesQuery(pub Subject, pub Vec<Range<u64>>);

impl Query for ValuesQuery {
    type Answer = Vec<Vec<Number>>;

    fn answer(&self, control: &Control) -> Result<Self::Answer> {
        verified(&self.0.tensor, control, |tensor| {
            let read = |range: &Range<u64>| {
                control.check()?;
                tensor.values(range.start, (range.end - range.start) as usize)
            };
            self.1.iter().map(read).collect()
        })
    }
}

/// Asks for raw file bytes: `range` of the stored tensor that holds the element `at`.
#[derive(Hash)]
pub struct Bytes {
    pub subject: Subject,
    pub at: u64,
    pub range: Range<u64>,
}

impl Query for Bytes {
    type Answer = Vec<u8>;

    fn answer(&self, control: &Control) -> Result<Vec<u8>> {
        let tensor = &self.subject.tensor;
        let Some((stored, _)) = tensor.locate(self.at) else { bail!("its values are computed") };
        verified(tensor, control, |_| Ok(stored.raw(self.range.clone())?.into()))
    }
}

/// A block of a tensor that is read as rows of `width`.
#[derive(Clone, Hash)]
pub struct MatrixBlock {
    pub subject: Subject,
    pub width: u64,
    pub rows: Range<u64>,
    pub columns: Range<u64>,
}

impl MatrixBlock {
    pub fn tensor(&self) -> Tensor {
        let whole = self.subject.tensor.reshaped(&[self.subject.tensor.len() / self.width, self.width]);
        whole.sliced(&[Span::range(self.rows.clone()), Span::range(self.columns.clone())])
    }

    /// Converts a `position` within the block to a position in the whole tensor.
    pub fn place(&self, position: u64) -> u64 {
        let columns = self.columns.end - self.columns.start;
        (self.rows.start + position / columns) * self.width + self.columns.start + position % columns
    }
}

#[derive(Clone, Hash)]
pub struct HeatmapQuery {
    pub block: MatrixBlock,
    pub height: usize,
    pub width: usize,
    pub pooling: Pooling,
}

impl Query for HeatmapQuery {
    type Answer = Heatmap;

    fn answer(&self, control: &Control) -> Result<Heatmap> {
        verified(&self.block.tensor(), control, |block| {
            heatmap(block, self.height, self.width, self.pooling, control)
        })
    }
}

/// Some tiles of a convolution's sheet of filters.
#[derive(Hash)]
pub struct Filters {
    pub subject: Subject,
    pub kernels: Kernels,
    pub window: TileWindow,
}

impl Query for Filters {
    type Answer = FilterSheet;

    fn answer(&self, control: &Control) -> Result<FilterSheet> {
        let quiet = control.quiet();
        verified(&self.subject.tensor, &quiet, |tensor| {
            FilterSheet::read(tensor, self.kernels, self.window.clone(), &quiet)
        })
    }
}

/// Scans some entries into a survey, which is where the results go.
pub struct Surveying(pub Arc<Survey>, pub Vec<usize>);

impl Hash for Surveying {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.0.checkpoint.id, &self.1).hash(state);
    }
}

impl Query for Surveying {
    type Answer = ();
    const IS_KEPT: bool = false;

    fn answer(&self, control: &Control) -> Result<()> {
        self.0.scan_entries(&self.1, control)
    }
}

/// Asks for the token text of each row of an entry. For a folder, this reads its tokenizer.
#[derive(Clone, Hash)]
pub struct RowTokens(pub Arc<Checkpoint>, pub usize);

impl Query for RowTokens {
    type Answer = Option<Arc<Array>>;

    fn answer(&self, _: &Control) -> Result<Self::Answer> {
        let texts = |tokens: Vocabulary| Array::of_texts((0..tokens.len()).filter_map(|id| tokens.text(id)));
        Ok(row_tokens(&self.0, self.1).map(texts).map(Arc::new))
    }
}

/// Asks for the row norms of one tensor, or of A, B and their difference.
#[derive(Hash)]
pub struct RowFigures {
    pub subjects: Vec<Subject>,
    /// The checkpoint whose tokens may label the rows.
    pub checkpoint: Arc<Checkpoint>,
    pub entry: usize,
}

impl Query for RowFigures {
    type Answer = RowTable;
    const IS_KEPT: bool = false;

    fn answer(&self, control: &Control) -> Result<RowTable> {
        let tensors: Vec<&Tensor> = self.subjects.iter().map(|subject| &subject.tensor).collect();
        control.expect(tensors.iter().map(|tensor| tensor.bytes()).sum());
        let tokens = row_tokens(&self.checkpoint, self.entry).map(Vocabulary::into_owned);
        let table = RowTable::new(&tensors, tokens, control);
        Tensor::verify_all(tensors)?;
        table
    }
}

/// Asks for the sorted and filtered rows of subject `id`, as one range of rows for each line on the screen.
pub struct RowLines {
    pub id: SubjectId,
    pub table: Arc<RowTable>,
    pub measure: RowMeasure,
    pub ranking: Ranking,
    pub search: String,
}

impl Hash for RowLines {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.id, self.measure, self.ranking, &self.search).hash(state);
    }
}

impl Query for RowLines {
    type Answer = Vec<Range<u64>>;
    const IS_KEPT: bool = false;

    fn answer(&self, _: &Control) -> Result<Self::Answer> {
        Ok(self.table.lines(self.measure, self.ranking, &self.search))
    }
}

/// Asks for this many leading singular values.
#[derive(Hash)]
pub struct Singular(pub Subject, pub usize);

impl Query for Singular {
    type Answer = Spectrum;

    fn answer(&self, control: &Control) -> Result<Spectrum> {
        // The number of passes is not known beforehand, so there is no progress to give.
        let quiet = control.quiet();
        verified(&self.0.tensor, &quiet, |tensor| spectrum(tensor, self.1, &quiet))
    }
}
