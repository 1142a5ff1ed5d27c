//! Packed weights: when they are decoded, when they are refused, and what is written of them.

use std::fs;
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

use crate::support::{Case, codes, copy_folder, edit_json, items, row, samples, scratch, tenzr};

const TWO: &[u8] = &2f32.to_le_bytes();
const CODES: (&str, Dtype, &[usize], &[u8]) = ("l.weight", Dtype::F8_E4M3, &[1, 2], &[0x38, 0x40]);
const SCALE: (&str, Dtype, &[usize], &[u8]) = ("l.weight_scale", Dtype::F32, &[], TWO);

/// A model of tensors of any type, given as bytes.
fn save_model(folder: &Path, config: Value, tensors: &[(&str, Dtype, &[usize], &[u8])]) {
    let views = tensors
        .iter()
        .map(|&(name, dtype, shape, bytes)| (name, TensorView::new(dtype, shape.into(), bytes).unwrap()));
    fs::write(folder.join("model.safetensors"), safetensors::serialize(views, None).unwrap()).unwrap();
    fs::write(folder.join("config.json"), config.to_string()).unwrap();
}

#[track_caller]
fn assert_not_decoded(model: &Path, saying: &str) {
    let listing = tenzr!("ls", model).json(0);
    assert!(codes(&listing).contains(&"packed-layout"), "{saying}");
    assert!(items(&listing["tensors"]).iter().all(|tensor| tensor["parts"].is_null()), "{saying}");
    tenzr!("cast", model, "--to", "BF16").would_refuse(saying);
}

#[test]
fn a_packed_weight_is_exported_with_its_parts_and_cast_without_them() {
    let (case, folder) = (Case::named("packed/gptq-4bit"), scratch());
    let (name, wanted) = case.expected().remove(0);
    let [kept, plain] = ["kept.safetensors", "plain.safetensors"].map(|name| folder.path().join(name));
    tenzr!("export", case.path, "-t", name, "-o", kept).out();
    assert!(tenzr!("ls", kept, "--raw").out().contains("down_proj.qweight"));
    tenzr!("cast", case.path, "--to", "F32", "-o", plain).out();
    assert!(!tenzr!("ls", plain, "--raw").out().contains("qweight"));
    tenzr!("export", plain, "-t", name).array().assert_matches(&wanted, 1e-6, name);
}

#[test]
fn every_packed_export_stands_without_its_config() {
    let folder = scratch();
    let out = folder.path().join("out.safetensors");
    for case in Case::all("packed") {
        tenzr!("export", case.path, "-o", out, "--force").out();
        tenzr!("diff", case.path, out).out();
    }
    tenzr!("cast", out, "--to", "F32", "-o", folder.path().join("plain.safetensors")).out();
    assert!(!tenzr!("meta", folder.path().join("plain.safetensors")).out().contains("quantization"));
}

#[test]
fn codes_of_an_unknown_layout_are_not_cast_as_if_they_were_weights() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    fs::copy(samples().join("packed/fp8-block/model.safetensors"), &path).unwrap();
    tenzr!("cast", path, "--to", "BF16").would_refuse("--raw");
    assert!(tenzr!("export", path, "-t", "*.weight").exits(0).err.contains("packed"));
}

#[test]
fn settings_that_are_unknown_or_that_the_data_contradicts_stop_decoding() {
    let online = json!({ "config_groups": { "v": { "apply": [{ "location": "input" }] } } });
    let group = |size: u32| (size.to_string(), json!({ "weights": { "group_size": size } }));
    let endless_groups: serde_json::Map<_, _> = (0..300).map(group).collect();
    for (sample, settings, saying) in [
        ("fp8-block", json!({ "quant_method": "next_year" }), "next_year"),
        ("ct-pack4-sym", json!({ "config_groups": endless_groups }), "limit of 256 kinds"),
        ("ct-pack4-sym", json!({ "transform_config": online }), "rotated"),
        ("ct-pack4-sym", json!({ "format": "marlin-24" }), "marlin-24"),
        ("gptq-4bit", json!({ "sym": true }), "symmetric"),
        ("gptq-4bit", json!({ "bits": 8 }), "4 bits"),
        ("gptq-4bit", json!({ "quant_method": "awq" }), "GPTQ or AWQ"),
        ("autoround-2bit", json!({ "packing_format": "llm_compressor" }), "llm_compressor"),
    ] {
        let folder = scratch();
        copy_folder(&Case::named(&format!("packed/{sample}")).folder, folder.path());
        edit_json(&folder.path().join("config.json"), "/quantization_config", settings);
        assert_not_decoded(folder.path(), saying);
    }
}

#[test]
fn a_layer_is_decoded_only_if_all_of_its_tensors_are_accounted_for() {
    let folder = scratch();
    let gain = ("l.weight_gain", Dtype::F32, &[][..], TWO);
    let fp8 = json!({ "quantization_config": { "quant_method": "fp8" } });
    for (config, tensors, saying) in [
        (json!({}), &[CODES, SCALE, gain][..], "weight_gain"),
        (json!({}), &[CODES, gain], "weight_gain"),
        (fp8, &[CODES], "no scale"),
        (json!({}), &[("l.weight._data", CODES.1, CODES.2, CODES.3)], "optimum-quanto"),
        (json!({}), &[("l.W_q", Dtype::U8, CODES.2, CODES.3)], "HQQ"),
    ] {
        save_model(folder.path(), config, tensors);
        assert_not_decoded(folder.path(), saying);
    }
    save_model(folder.path(), json!({}), &[CODES, ("l.bias", Dtype::F32, &[1], TWO)]);
    assert!(codes(&tenzr!("ls", folder.path()).json(0)).is_empty());
}

#[test]
fn the_zeros_of_symmetric_gptq_give_away_a_wrong_version() {
    let folder = scratch();
    let tensors = [
        ("l.qweight", Dtype::I32, &[1, 8][..], &[0x99; 32][..]),
        ("l.qzeros", Dtype::I32, &[1, 1], &[0x88; 4]),
        ("l.scales", Dtype::F32, &[1, 8], &TWO.repeat(8)),
    ];
    let config = |format| json!({ "quantization_config": { "quant_method": "gptq", "sym": true, "checkpoint_format": format } });
    save_model(folder.path(), config("gptq"), &tensors);
    assert_not_decoded(folder.path(), "other version");
    save_model(folder.path(), config("gptq_v2"), &tensors);
    assert_eq!(tenzr!("export", folder.path(), "--slice", "0,0").out(), "2.0\n");
}

#[test]
fn a_scale_of_activations_is_compared_and_goes_when_the_weight_is_unpacked() {
    let [a, b] = [scratch(), scratch()];
    for (folder, value) in [(&a, 150f32), (&b, f32::NAN)] {
        save_model(
            folder.path(),
            json!({}),
            &[CODES, SCALE, ("l.input_scale", Dtype::F32, &[], &value.to_le_bytes())],
        );
    }
    assert_eq!(row(&tenzr!("diff", a.path(), b.path()).json(1), "a", "l.input_scale")["status"], "different");
    assert!(tenzr!("check", b.path()).exits(1).out.contains("input_scale"));
    let out = b.path().join("plain/");
    tenzr!("cast", a.path(), "--to", "F32", "-o", out).out();
    assert_eq!(tenzr!("export", out).out(), "2.0\n4.0\n");
}

#[test]
fn fbgemm_scales_the_columns_of_its_experts() {
    let folder = scratch();
    let scales = [2f32, 8.0].map(f32::to_le_bytes).concat();
    let tensors = [
        ("experts.down_proj", Dtype::F8_E4M3, &[1, 2, 2][..], &[0x38; 4][..]),
        ("experts.down_proj_scale", Dtype::F32, &[1, 2, 1], &scales),
    ];
    save_model(folder.path(), json!({ "quantization_config": { "quant_method": "fbgemm_fp8" } }), &tensors);
    assert_eq!(tenzr!("export", folder.path()).out(), "2.0\n8.0\n2.0\n8.0\n");
}

#[test]
fn the_models_width_settles_the_bits_of_an_mlx_layer_that_its_settings_leave_out() {
    let folder = scratch();
    let tensors = [
        ("mlp.gate.weight", Dtype::U32, &[1, 8][..], &[0x21; 32][..]),
        ("mlp.gate.scales", Dtype::F32, &[1, 1], TWO),
        ("mlp.gate.biases", Dtype::F32, &[1, 1], &[0; 4]),
    ];
    for (width, first) in [(64, "2.0\n"), (32, "66.0\n")] {
        save_model(
            folder.path(),
            json!({ "hidden_size": width, "quantization": { "bits": 4, "group_size": 64 } }),
            &tensors,
        );
        assert_eq!(tenzr!("ls", folder.path()).json(0)["parameters"], width);
        assert_eq!(tenzr!("export", folder.path(), "--slice", "0,0").out(), first);
    }
}
