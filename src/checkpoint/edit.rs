//! Changes to names and metadata, as a view of a checkpoint.
