//! The built-in pair of models. `assets/README.md` says where they come from.

use std::ffi::OsStr;

use crate::source::Source;

pub const ADDRESSES: [&str; 2] = ["demo://base.safetensors", "demo://instruct-quantized.gguf"];

const BYTES: [&[u8]; 2] = [
    include_bytes!("../../assets/demo/base.safetensors"),
    include_bytes!("../../assets/demo/instruct-quantized.gguf"),
];

pub(super) fn source(address: &OsStr) -> Option<Source> {
    let which = ADDRESSES.iter().position(|&known| address == known)?;
    Some(Source::memory(ADDRESSES[which], BYTES[which]))
}
