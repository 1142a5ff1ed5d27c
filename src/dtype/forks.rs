//! Names for ggml type ids that mainline llama.cpp has removed or never had. They are listed, never decoded.

#[rustfmt::skip]
const REMOVED: &[(u32, &str)] = &[
    (4, "Q4_2"), (5, "Q4_3"), (31, "Q4_0_4_4"), (32, "Q4_0_4_8"), (33, "Q4_0_8_8"),
    (36, "IQ4_NL_4_4"), (37, "IQ4_NL_4_8"), (38, "IQ4_NL_8_8"),
];

#[rustfmt::skip]
const IK_LLAMA: &[(u32, &str)] = &[
    (97, "Q8_0_X4"), (98, "Q8_1_X4"), (99, "Q8_2_X4"), (133, "Q6_0"), (134, "IQ1_BN"), (135, "IQ2_BN"),
    (136, "Q8_K64"), (137, "IQ2_K"), (138, "IQ3_K"), (139, "IQ4_K"), (140, "IQ5_K"), (141, "IQ6_K"),
    (144, "IQ4_KS"), (145, "IQ2_KS"), (146, "IQ4_KSS"), (147, "Q8_K16"), (148, "Q8_K32"), (149, "Q8_KR8"),
    (150, "Q8_K128"), (151, "Q8_KV"), (152, "IQ5_KS"), (153, "IQ2_KT"), (154, "IQ3_KT"), (155, "IQ4_KT"),
    (156, "IQ3_KS"), (157, "IQ2_KL"), (158, "IQ1_KT"), (202, "Q4_0_R8"), (206, "Q5_0_R4"), (208, "Q8_0_R8"),
    (210, "Q2_K_R4"), (211, "Q3_K_R4"), (212, "Q4_K_R4"), (213, "Q5_K_R4"), (214, "Q6_K_R4"),
    (216, "IQ2_XXS_R4"), (217, "IQ2_XS_R4"), (218, "IQ3_XXS_R4"), (219, "IQ1_S_R4"), (220, "IQ4_NL_R4"),
    (221, "IQ3_S_R4"), (222, "IQ2_S_R4"), (223, "IQ4_XS_R8"), (229, "IQ1_M_R4"), (230, "BF16_R16"),
    (233, "Q6_0_R4"), (335, "IQ2_BN_R4"), (337, "IQ2_K_R4"), (338, "IQ3_K_R4"), (339, "IQ4_K_R4"),
    (340, "IQ5_K_R4"), (344, "IQ4_KS_R4"), (352, "IQ5_KS_R4"), (353, "MXFP4_R8"), (397, "Q8_K_R16"),
    (398, "Q8_KV_R8"), (399, "Q8_K_R8"),
];

/// Id, name, origin, block length, block bytes, and extra bytes for each tensor.
type SizedType = (u32, &'static str, &'static str, u64, u64, u64);

/// Ids that several projects use, told apart by size.
const BY_SIZE: &[SizedType] = &[
    (15, "Q8_K", "ik_llama.cpp", 256, 296, 0),
    (36, "I2_S", "BitNet", 4, 1, 32),
    (37, "I8_S", "BitNet", 1, 1, 0),
    (42, "Q2_0_G128", "PrismML", 128, 34, 0),
    (43, "MXFP8", "Unsloth", 32, 33, 0),
    (142, "PQ2_0", "PrismML", 128, 34, 0),
    (143, "PTQ1_0", "PrismML", 128, 28, 0),
];

#[derive(Debug, PartialEq)]
pub struct Foreign {
    pub name: &'static str,
    pub origin: &'static str,
    /// The tensor's exact size, where the table gives one.
    pub bytes: Option<u64>,
}

/// Looks up the ggml type `id` of a tensor with `elements` values. `fits` tells whether a size in bytes agrees with
/// the file, which decides between forks that use the same id.
pub fn identify(id: u32, elements: u64, fits: impl Fn(u64) -> bool) -> Option<Foreign> {
    for &(known, name, origin, block_len, block_bytes, extra) in BY_SIZE {
        let bytes = elements / block_len * block_bytes + extra;
        if known == id && fits(bytes) {
            return Some(Foreign { name, origin, bytes: Some(bytes) });
        }
    }
    for (table, origin) in [(IK_LLAMA, "ik_llama.cpp"), (REMOVED, "an old llama.cpp")] {
        if let Some(&(_, name)) = table.iter().find(|&&(known, _)| known == id) {
            return Some(Foreign { name, origin, bytes: None });
        }
    }
    None
}
