//! Questions about values. Each is a fold over the chunks of a [`Tensor`](crate::tensor::Tensor).

pub mod behaviour;
pub mod census;
pub mod compare;
pub mod difference;
pub mod digests;
pub mod filters;
pub mod find;
pub mod group_map;
pub mod groups;
pub mod heatmap;
pub mod histogram;
pub mod layers;
pub mod moments;
pub mod products;
pub mod quantiles;
pub mod rank_map;
pub mod rounding;
pub mod rows;
pub mod series;
pub mod spectrum;
pub mod survey;
pub mod weighted;

/// Calls `$function::<f32>` where that holds every value of `$tensor`, and `$function::<f64>` elsewhere.
macro_rules! as_real {
    ($tensor:expr, $function:ident $arguments:tt) => {
        match $tensor.precision() {
            $crate::codec::Precision::Single => $function::<f32> $arguments,
            _ => $function::<f64> $arguments,
        }
    };
}

/// Calls `$function` with the narrowest element type of `$precision`.
macro_rules! as_exact {
    ($precision:expr, $function:ident $arguments:tt) => {
        match $precision {
            $crate::codec::Precision::Single => $function::<f32> $arguments,
            $crate::codec::Precision::Double => $function::<f64> $arguments,
            $crate::codec::Precision::Exact => $function::<$crate::codec::Number> $arguments,
        }
    };
}

pub(crate) use {as_exact, as_real};
