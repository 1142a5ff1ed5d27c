//! What the arguments of a cast, an edit and an export have in common.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use crate::error::{Result, bail};
use crate::output::model::ReadingLibrary;

/// A parser for one of `choices`, each with its name and help, so that the lower layers need not know clap.
pub fn one_of<T: Copy + Send + Sync + 'static>(
    choices: Vec<(T, &'static str, &'static str)>,
) -> impl TypedValueParser<Value = T> {
    let describe = |&(_, name, help): &(T, &'static str, &'static str)| {
        if help.is_empty() { PossibleValue::new(name) } else { PossibleValue::new(name).help(help) }
    };
    PossibleValuesParser::new(choices.iter().map(describe)).try_map(move |typed| {
        let found = choices.iter().find(|(_, name, _)| name.eq_ignore_ascii_case(&typed));
        found.map(|choice| choice.0).ok_or("it is none of the choices")
    })
}

pub fn library() -> impl TypedValueParser<Value = ReadingLibrary> {
    one_of(vec![
        (ReadingLibrary::Safetensors, "standard", "The safetensors library"),
        (
            ReadingLibrary::Tenzr,
            "tenzr",
            "The Tenzr library: its extra types, and sub-byte values one a byte",
        ),
    ])
}

/// Parses a size such as `4.2G`, `500 MB` or `2GiB` into bytes. K, M, G and T are powers of 1000, as on the hub and in
/// llama.cpp.
pub fn byte_size(text: &str) -> Result<u64> {
    let lower = text.trim().to_lowercase().replace('_', "");
    let unit = lower.strip_suffix('b').unwrap_or(&lower);
    let (unit, step) = unit.strip_suffix('i').map_or((unit, 1000.0_f64), |unit| (unit, 1024.0));
    let power = ['k', 'm', 'g', 't'].iter().position(|&prefix| unit.ends_with(prefix));
    let (number, factor) = match power {
        Some(power) => (&unit[..unit.len() - 1], step.powi(power as i32 + 1)),
        None => (unit, 1.0),
    };
    match number.trim().parse::<f64>().map(|number| (number * factor).round()) {
        Ok(bytes) if (1.0..1e18).contains(&bytes) && (power.is_some() || !number.contains('.')) => {
            Ok(bytes as u64)
        }
        _ => bail!("`{text}` is not a size, such as 4.2G, 500M or 2GiB"),
    }
}

#[cfg(test)]
mod tests {
    use super::byte_size;

    #[test]
    fn a_size_has_decimal_or_binary_units() {
        let sizes = ["4.2G", "500 mb", "2GiB", "60K", "110_000"].map(|text| byte_size(text).unwrap());
        assert_eq!(sizes, [4_200_000_000, 500_000_000, 2 << 30, 60_000, 110_000]);
        assert!(
            ["", "0", "-1G", "4,2G", "4.2", "G", "inf", "5X"].iter().all(|text| byte_size(text).is_err())
        );
    }
}
