//! `general.file_type`, which labels the recipe that a file was made with.

use std::fmt::Display;

#[rustfmt::skip]
const RECIPES: &[(u32, &str)] = &[
    (0, "F32"), (1, "F16"), (2, "Q4_0"), (3, "Q4_1"), (7, "Q8_0"), (8, "Q5_0"), (9, "Q5_1"), (10, "Q2_K"),
    (11, "Q3_K_S"), (12, "Q3_K_M"), (13, "Q3_K_L"), (14, "Q4_K_S"), (15, "Q4_K_M"), (16, "Q5_K_S"),
    (17, "Q5_K_M"), (18, "Q6_K"), (19, "IQ2_XXS"), (20, "IQ2_XS"), (21, "Q2_K_S"), (22, "IQ3_XS"),
    (23, "IQ3_XXS"), (24, "IQ1_S"), (25, "IQ4_NL"), (26, "IQ3_S"), (27, "IQ3_M"), (28, "IQ2_S"), (29, "IQ2_M"),
    (30, "IQ4_XS"), (31, "IQ1_M"), (32, "BF16"), (36, "TQ1_0"), (37, "TQ2_0"), (38, "MXFP4_MOE"), (39, "NVFP4"),
    (40, "Q1_0"), (41, "Q2_0"), (42, "F8_E4M3"),
];

pub fn file_type_name(id: u64) -> Option<&'static str> {
    RECIPES.iter().find(|recipe| u64::from(recipe.0) == id).map(|recipe| recipe.1)
}

/// Returns the `general.file_type` id of the recipe or type with exactly this name.
pub fn file_type_of(name: impl Display) -> Option<u32> {
    let name = name.to_string();
    RECIPES.iter().find(|recipe| recipe.1 == name).map(|recipe| recipe.0)
}
