//! The kernels, on generated weights the size of a small model's embedding.

use std::sync::Arc;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use nalgebra::DMatrix;
use tenzr_tui::analysis::census::Census;
use tenzr_tui::analysis::difference::difference;
use tenzr_tui::analysis::heatmap::{Pooling, heatmap};
use tenzr_tui::analysis::histogram::histogram;
use tenzr_tui::analysis::moments::moments;
use tenzr_tui::analysis::products::times;
use tenzr_tui::analysis::quantiles::quantiles;
use tenzr_tui::analysis::rounding::Rounding;
use tenzr_tui::analysis::rows::row_norms;
use tenzr_tui::codec::{self, Overflow};
use tenzr_tui::compute::control::Control;
use tenzr_tui::dtype::DType;
use tenzr_tui::source::Source;
use tenzr_tui::tensor::{Stored, Tensor};

const SHAPE: [u64; 2] = [49152, 576];
const LEN: u64 = SHAPE[0] * SHAPE[1];

fn weights(dtype: DType) -> Tensor {
    let values: Vec<f32> =
        (0..1 << 16).map(|at| (at as f32).sin() * (at as f32 * 0.37).cos() / 4.0).collect();
    let mut piece = vec![0; dtype.bytes_for(values.len() as u64) as usize];
    if codec::can_encode(dtype) {
        codec::encode(dtype.into(), &values, Overflow::Saturate, &mut piece);
    } else {
        // Any bytes are codes; these also make every scale a normal number.
        for (byte, value) in piece.iter_mut().zip(values) {
            *byte = value.to_bits() as u8 & 0x2f | 0x10;
        }
        if dtype == DType::MXFP4 {
            for block in piece.chunks_mut(dtype.block_bytes()) {
                block[0] = 120;
            }
        }
    }
    let source = Arc::new(Source::memory("weights", piece.repeat((LEN >> 16) as usize)));
    Tensor::stored(&SHAPE, Stored { offset: 0, bytes: source.size(), source, encoding: dtype.into() })
}

fn kernels(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("values");
    group.throughput(Throughput::Elements(LEN)).sample_size(10);
    group.warm_up_time(Duration::from_millis(100)).measurement_time(Duration::from_millis(400));
    let control = Control::default();
    for &dtype in DType::ALL {
        group.bench_function(format!("statistics/{dtype}"), |bencher| {
            let tensor = weights(dtype);
            bencher.iter(|| moments(&tensor, &control));
        });
    }
    let (tensor, other, vector) =
        (weights(DType::BF16), weights(DType::Q4_K), DMatrix::repeat(SHAPE[1] as usize, 1, 0.5));
    group.bench_function("view/statistics", |bencher| bencher.iter(|| moments(&tensor, &control)));
    group.bench_function("view/heatmap", |bencher| {
        bencher.iter(|| heatmap(&tensor, 60, 64, Pooling::Peak, &control))
    });
    group.bench_function("view/matvec", |bencher| bencher.iter(|| times(&tensor, &vector, &control)));
    group.bench_function("view/histogram", |bencher| {
        bencher.iter(|| histogram(&tensor, (-0.2, 0.2), 60, &control))
    });
    group.bench_function("view/census", |bencher| bencher.iter(|| Census::of(&tensor, &control)));
    group.bench_function("view/rows", |bencher| bencher.iter(|| row_norms(&tensor, &control)));
    group.bench_function("view/transposed", |bencher| {
        bencher.iter(|| row_norms(&tensor.transposed(), &control))
    });
    group.bench_function("view/quantiles", |bencher| {
        bencher.iter(|| quantiles(&tensor, LEN, &[0.5], &control))
    });
    group.bench_function("view/difference", |bencher| {
        bencher.iter(|| difference(&tensor, &other, Default::default(), &control))
    });
    for dtype in [DType::F16, DType::F8_E4M3, DType::Q8_0, DType::Q4_K] {
        group.bench_function(format!("round/{dtype}"), |bencher| {
            bencher.iter(|| Rounding::to(dtype).measure(&tensor, &control))
        });
    }
    group.finish();
}

criterion_group!(benches, kernels);
criterion_main!(benches);
