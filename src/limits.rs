//! The largest inputs that are accepted. `docs/formats.md` states them for users.

/// Bytes of a header, a shard index or a `config.json`.
pub const HEADER_BYTES: u64 = 256 << 20;
pub const TENSORS: u64 = 4_000_000;
pub const METADATA_KEYS: u64 = 1_000_000;
pub const SHARDS: u64 = 100_000;
pub const RANK: usize = 32;
/// Depth of arrays within arrays in GGUF metadata.
pub const NESTING: usize = 16;
/// Elements of one tensor, low enough that no size computed from them overflows.
pub const ELEMENTS: u64 = 1 << 56;
/// Bytes of a text dump, which is parsed whole.
pub const TEXT_BYTES: u64 = 2 << 30;
