//! The largest inputs that are accepted. `docs/formats.md` states them for users.

/// Bytes of a header, a shard index or a `config.json`.
pub const HEADER_BYTES: u64 = 256 << 20;
pub const TENSORS: u64 = 4_000_000;
pub const METADATA_KEYS: u64 = 1_000_000;
pub const SHARDS: u64 = 100_000;
pub const RANK: usize = 32;
/// Depth of arrays within arrays in GGUF metadata, and of graphs within graphs in ONNX.
pub const NESTING: usize = 16;
/// Elements of one tensor, low enough that no size computed from them overflows.
pub const ELEMENTS: u64 = 1 << 56;
/// Bytes of a text dump, which is parsed whole.
pub const TEXT_BYTES: u64 = 2 << 30;
/// Number of nested arrays in GGUF metadata. Each takes several times its stored size in memory.
pub const INNER_ARRAYS: u64 = 500_000;
/// Bytes of safetensors metadata, other than strings, that are parsed as JSON. The rest stays text.
pub const METADATA_JSON_BYTES: usize = 256 << 10;

/// Objects of a pickle, and entries of its memo. A tensor takes about ten of each.
pub const PICKLE_OBJECTS: usize = 4_000_000;
/// Items in all of a pickle's containers together, as a multiple of the limit on its objects.
pub const PICKLE_ITEMS_PER_OBJECT: usize = 4;
pub const PICKLE_STACK: usize = 1_000_000;
/// Depth of nested containers in a pickle.
pub const PICKLE_DEPTH: usize = 128;
/// Bytes of tensor names and metadata that flattening a pickle may produce, beyond the pickle's own strings.
pub const PICKLE_UNFOLDED: u64 = 96 << 20;
/// Elements of a PyTorch view that repeats its stored values, as `expand` makes.
pub const REPEATED_ELEMENTS: u64 = 1 << 32;
/// Elements of one factor of an adapter. A thread that applies it holds one in F32.
pub const ADAPTER_FACTOR: u64 = 1 << 26;

/// Bytes of a text or a chat that is split into tokens.
pub const PROMPT_BYTES: u64 = 64 << 20;
/// The factor by which a tokenizer's replacements may lengthen a text.
pub const NORMALIZER_GROWTH: usize = 256;
/// Bytes of a chat template.
pub const TEMPLATE_BYTES: usize = 256 << 10;
/// Steps that a template may take for a short chat. Making or copying `TEMPLATE_BYTES_PER_STEP` bytes is one too.
pub const TEMPLATE_STEPS: u64 = 1_000_000;
pub const TEMPLATE_BYTES_PER_STEP: u64 = 64;
/// Depth of the lists and maps within a value that a template assigns or writes as JSON.
pub const TEMPLATE_NESTING: usize = 128;

/// Boxes of all tensors of a distributed checkpoint.
pub const BOXES: u64 = 4_000_000;
/// Depth to which a tensor may be split recursively to arrive at its boxes.
pub const NESTED_CUTS: usize = 16;
/// Boxes of one DTensor on one rank. A strided shard has several.
pub const DTENSOR_BOXES: u64 = 1024;
/// Objects of the pickle that lists the boxes of a distributed checkpoint. A box takes about twenty.
pub const DCP_OBJECTS: usize = 40_000_000;
/// Bytes of the names in a distributed checkpoint's metadata, counting every use of a name.
pub const DCP_NAME_BYTES: u64 = 1 << 30;
/// Bytes of an ONNX model's names, and of the values that it stores as lists of numbers, which are decoded whole.
pub const ONNX_DECODED_BYTES: u64 = 1 << 30;
