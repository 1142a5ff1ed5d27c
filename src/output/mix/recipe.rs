//! The names of llama-quantize's mixes.

use std::fmt;

use crate::checkpoint::Checkpoint;
use crate::dtype::DType;
use crate::format::gguf;

macro_rules! recipes {
    ($($name:ident: $main:ident, $summary:literal;)*) => {
        #[allow(non_camel_case_types)]
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum Recipe { $($name),* }

        impl Recipe {
            /// From the largest to the smallest, with the older kinds last.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name)),* }
            }

            /// The type of the tensors that no rule singles out.
            pub fn main_type(self) -> DType {
                match self { $(Self::$name => DType::$main),* }
            }

            /// A short description that helps the user choose a recipe.
            pub fn summary(self) -> &'static str {
                match self { $(Self::$name => $summary),* }
            }
        }
    };
}

recipes! {
    Q8_0: Q8_0, "8 bits, nearly lossless";
    Q6_K: Q6_K, "6 bits, very close to the original";
    Q5_K_M: Q5_K, "5 bits, and 6 where it matters";
    Q5_K_S: Q5_K, "5 bits";
    Q4_K_M: Q4_K, "4 bits, and 6 where it matters: the usual choice";
    Q4_K_S: Q4_K, "4 bits";
    IQ4_NL: IQ4_NL, "4 bits on uneven levels, for rows of any multiple of 32";
    IQ4_XS: IQ4_XS, "the smallest 4 bits, on uneven levels";
    Q3_K_L: Q3_K, "3 bits, and 5 where it matters";
    Q3_K_M: Q3_K, "3 bits, and 4 where it matters";
    Q3_K_S: Q3_K, "3 bits, with clear damage";
    Q2_K: Q2_K, "2 to 3 bits, with heavy damage";
    Q5_1: Q5_1, "5 bits with offsets, an older kind";
    Q5_0: Q5_0, "5 bits, an older kind";
    Q4_1: Q4_1, "4 bits with offsets, an older kind";
    Q4_0: Q4_0, "4 bits, an older kind that runs fast";
}

impl Recipe {
    /// Finds a recipe by name, ignoring case. As in llama-quantize, `Q4_K` alone means `Q4_K_M`.
    pub fn named(text: &str) -> Option<Self> {
        let name = text.trim().to_uppercase().replace('-', "_");
        let medium = format!("{name}_M");
        Self::ALL.iter().copied().find(|recipe| recipe.name() == name || recipe.name() == medium)
    }

    /// Returns the recipe that the `general.file_type` of `model` names.
    pub fn of_model(model: &Checkpoint) -> Option<Self> {
        Self::named(gguf::file_type_name(model.metadata.number(gguf::FILE_TYPE)?)?)
    }

    pub(super) fn file_type(self) -> Option<u32> {
        gguf::file_type_of(self)
    }
}

impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}
