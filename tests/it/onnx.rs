//! An ONNX model is its initializers. Formats that are not read are named.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::explorer::Explorer;
use crate::support::{items, row, samples, scratch, tenzr};

fn sample(name: &str) -> PathBuf {
    samples().join("onnx").join(name)
}

/// The export's model in `folder`, with another location of the same length for its data.
fn export_pointing_to(folder: &Path, location: &str) -> PathBuf {
    let mut bytes = fs::read(sample("export/model.onnx")).unwrap();
    while let Some(at) = bytes.windows(15).position(|text| text == b"model.onnx.data") {
        bytes[at..at + 15].copy_from_slice(location.as_bytes());
    }
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("model.onnx"), bytes).unwrap();
    folder.join("model.onnx")
}

#[test]
fn every_type_reads_as_the_onnx_library_reads_it() {
    let report =
        tenzr!("diff", sample("expected.safetensors"), sample("types.onnx"), "--tensors-only").json(0);
    assert!(
        items(&report["tensors"]).len() > 50
            && items(&report["tensors"]).iter().all(|it| it["status"] == "equal")
    );
    assert!(tenzr!("meta", sample("types.onnx"), "labels").out().contains("dog"));
}

#[test]
fn an_export_verifies_against_its_original_by_values() {
    let report = tenzr!("diff", sample("original.safetensors"), sample("export"), "--by-values").json(0);
    assert_eq!(row(&report, "a", "fc.weight")["b"], "onnx::MatMul_7");
    assert_eq!(row(&report, "b", "val_3")["status"], "expected");
}

#[test]
fn an_anonymous_weight_shows_its_node_and_is_selected_by_it() {
    let listing = tenzr!("ls", sample("export"), "-t", "fc/MatMul", "-t", "Reshape").json(0);
    assert_eq!(row(&listing, "name", "onnx::MatMul_7")["alias"], "/fc/MatMul");
    assert_eq!(row(&listing, "name", "val_3")["alias"], "Reshape(y)");
    Explorer::open(&[sample("export")], 140, 40).settle().shows("/fc/MatMul");
}

#[test]
fn subgraphs_keep_their_namesakes_apart() {
    assert_eq!(tenzr!("export", sample("branches.onnx"), "-t", "choose.else_branch.scale").out(), "2.0\n");
}

#[test]
fn external_data_that_is_missing_or_short_is_an_error() {
    let folder = scratch();
    let model = export_pointing_to(folder.path(), "other.onnx.data");
    assert!(tenzr!("check", folder.path()).exits(1).out.contains("other.onnx.data, is missing"));
    fs::write(folder.path().join("other.onnx.data"), [1; 100]).unwrap();
    tenzr!("export", model, "-t", "onnx::MatMul_7").refuses("cut short");
}

#[test]
fn external_data_cannot_leave_the_folder() {
    let top = scratch();
    fs::copy(sample("export/model.onnx.data"), top.path().join("private.data")).unwrap();
    let model = export_pointing_to(&top.path().join("up"), "../private.data");
    tenzr!("export", model, "-t", "fc.bias").refuses("not inside the model's folder");
    #[cfg(unix)]
    {
        let model = export_pointing_to(&top.path().join("link"), "other.onnx.data");
        std::os::unix::fs::symlink("../private.data", top.path().join("link/other.onnx.data")).unwrap();
        tenzr!("export", model, "-t", "fc.bias").refuses("inside the model's folder");
    }
}

#[test]
fn a_model_that_is_cut_short_is_refused() {
    let folder = scratch();
    let path = folder.path().join("model.onnx");
    fs::write(&path, &fs::read(sample("types.onnx")).unwrap()[..1000]).unwrap();
    tenzr!("ls", path).refuses("cut short");
}

#[test]
fn the_formats_of_other_frameworks_are_named() {
    for (name, start, framework) in [
        ("tf_model.h5", &b"\x89HDF\r\n\x1a\n\0\0"[..], "Keras"),
        ("model.keras", b"PK\x03\x04\x14\0\0\0\0\0", "Keras"),
        ("flax_model.msgpack", b"\x81\xa6params\x82\x01\0", "Flax"),
        ("saved_model.pb", b"\x08\x01\x12\x9a\x01\0\0\x01", "TensorFlow"),
        ("variables.data-00000-of-00001", b"\x01\x02\x03\x04\x05\x06\x07\x08", "TensorFlow"),
        ("model.tflite", b"\x1c\0\0\0TFL3\x14\0", "TensorFlow Lite"),
        ("model.engine", b"ftrt\0\0\0\0\x01", "TensorRT"),
    ] {
        let folder = scratch();
        fs::write(folder.path().join(name), start).unwrap();
        tenzr!("ls", folder.path().join(name)).refuses(framework);
        tenzr!("ls", folder.path()).refuses(framework);
    }
}
