//! PyTorch's element types, by the names of its dtypes and of its storage classes.

use crate::dtype::DType;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct TorchType {
    pub name: &'static str,
    /// The class `…Storage`. Newer types have none, and name their dtype beside a storage of bytes.
    storage: &'static str,
    pub bytes: u64,
    /// The type that it is read as. If one element is two such values, the last dimension reflects that.
    pub dtype: DType,
}

const fn row(name: &'static str, storage: &'static str, bytes: u64, dtype: DType) -> TorchType {
    TorchType { name, storage, bytes, dtype }
}

const TYPES: &[TorchType] = &[
    row("float64", "Double", 8, DType::F64),
    row("float32", "Float", 4, DType::F32),
    row("float16", "Half", 2, DType::F16),
    row("bfloat16", "BFloat16", 2, DType::BF16),
    row("float8_e4m3fn", "", 1, DType::F8_E4M3),
    row("float8_e4m3fnuz", "", 1, DType::F8_E4M3FNUZ),
    row("float8_e5m2", "", 1, DType::F8_E5M2),
    row("float8_e5m2fnuz", "", 1, DType::F8_E5M2FNUZ),
    row("float8_e8m0fnu", "", 1, DType::F8_E8M0),
    row("float4_e2m1fn_x2", "", 1, DType::F4),
    row("complex128", "ComplexDouble", 16, DType::F64),
    row("complex64", "ComplexFloat", 8, DType::C64),
    row("complex32", "", 4, DType::F16),
    row("int64", "Long", 8, DType::I64),
    row("int32", "Int", 4, DType::I32),
    row("int16", "Short", 2, DType::I16),
    row("int8", "Char", 1, DType::I8),
    row("uint64", "", 8, DType::U64),
    row("uint32", "", 4, DType::U32),
    row("uint16", "", 2, DType::U16),
    row("uint8", "Byte", 1, DType::U8),
    row("bool", "Bool", 1, DType::BOOL),
    row("bits16", "", 2, DType::U16),
    row("bits8", "Untyped", 1, DType::U8),
    row("bits4x2", "", 1, DType::U8),
    row("bits2x4", "", 1, DType::U8),
    row("bits1x8", "", 1, DType::U8),
    row("qint32", "QInt32", 4, DType::I32),
    row("qint8", "QInt8", 1, DType::I8),
    row("quint8", "QUInt8", 1, DType::U8),
    row("quint4x2", "QUInt4x2", 1, DType::U8),
    row("quint2x4", "QUInt2x4", 1, DType::U8),
];

impl TorchType {
    /// Looks up a dtype such as `torch.bfloat16`.
    pub fn of_dtype(global: &str) -> Option<Self> {
        let name = global.strip_prefix("torch.")?;
        TYPES.iter().copied().find(|known| known.name == name)
    }

    /// Looks up a storage class such as `torch.FloatStorage` or `torch.cuda.FloatStorage`.
    pub fn of_storage(global: &str) -> Option<Self> {
        let class = ["torch.cuda.", "torch.storage.", "torch."]
            .iter()
            .find_map(|module| global.strip_prefix(module))?;
        let name = class.strip_suffix("Storage")?.trim_start_matches('_');
        TYPES.iter().copied().find(|known| !name.is_empty() && known.storage == name)
    }

    pub fn is_complex(self) -> bool {
        self.name.starts_with("complex")
    }

    /// Returns whether one PyTorch element is read as two values of `dtype`.
    pub fn is_pair(self) -> bool {
        self.is_split() || self.dtype == DType::F4
    }

    /// Returns whether this is a complex type with no matching [`DType`], which is read as pairs of floats.
    pub fn is_split(self) -> bool {
        self.is_complex() && self.dtype != DType::C64
    }
}
