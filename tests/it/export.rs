//! `export`, and reading its text back.

use std::fs;

use crate::support::{Case, items, names_in, samples, save, scratch, tenzr};

#[test]
fn each_layout_is_as_documented() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    save(&path, &[("w", &[2, 3], &[1.5, -2.9, 0.1, f32::NAN, f32::NEG_INFINITY, 300.0])]);
    assert_eq!(tenzr!("export", path).out(), "1.5\n-2.9\n0.1\nnan\n-inf\n300.0\n");
    assert_eq!(tenzr!("export", path, "--format", "CSV").out(), "1.5,-2.9,0.1\nnan,-inf,300.0\n");
    assert_eq!(
        tenzr!("export", path, "--format", "tsv", "--slice", ":,-2:").out(),
        "-2.9\t0.1\n-inf\t300.0\n"
    );
    assert_eq!(
        tenzr!("export", path, "--format", "matrix", "--max-rows", "1").out(),
        "# shape: 2x3, showing: 1x3\n1.5 -2.9 0.1\n"
    );
    assert_eq!(tenzr!("export", path, "--as", "int8", "--slice", "0").out(), "1\n-2\n0\n");
    tenzr!("export", path, "--as", "int8", "--slice", ":,2").refuses("300");
    tenzr!("export", path, "--as", "int").refuses("nan at [1, 0]");
    tenzr!("export", path, "--format", "matrix", "--slice", "0").refuses("two dimensions");
}

#[test]
fn text_of_every_type_equals_its_tensor_with_no_tolerance() {
    let folder = scratch();
    for case in Case::all("types") {
        for (name, _) in case.expected() {
            for file in ["t.txt", "t.csv"].map(|file| folder.path().join(file)) {
                tenzr!("export", case.path, "-t", name, "-o", file, "--force").out();
                assert_eq!(
                    tenzr!("diff", case.path, file, "-t", name).json(0)["tensors"][0]["status"],
                    "equal",
                    "{name}"
                );
            }
        }
    }
}

#[test]
fn a_folder_gets_one_safely_named_file_a_tensor() {
    let (case, top) = (Case::named("files/awkward-names"), scratch());
    tenzr!("export", case.path, "-o", top.path().join("a/b/out/")).out();
    let names: std::collections::BTreeSet<_> =
        names_in(&top.path().join("a/b/out")).iter().map(|name| name.to_lowercase()).collect();
    assert_eq!(names.len(), items(&case.spec["tensors"]).len());
    assert_eq!((names_in(top.path()), names_in(&top.path().join("a"))), (vec!["a".into()], vec!["b".into()]));
}

#[test]
fn a_failed_folder_export_leaves_nothing() {
    let top = scratch();
    let path = top.path().join("m.safetensors");
    save(&path, &[("a", &[1], &[1.0]), ("b", &[1], &[1e3])]);
    tenzr!("export", path, "--as", "int8", "-o", top.path().join("out/")).refuses("b: the value 1000");
    assert_eq!(names_in(top.path()), ["m.safetensors"]);
}

#[test]
fn every_type_survives_a_trip_through_either_container() {
    let folder = scratch();
    for case in Case::all("types") {
        for out in ["out.safetensors", "out.gguf"].map(|name| folder.path().join(name)) {
            let has_no_place = |name: &str| out.ends_with("out.gguf") && ["C64", "U64"].contains(&name);
            for (name, _) in case.expected().into_iter().filter(|(name, _)| !has_no_place(name)) {
                tenzr!("export", case.path, "-t", name, "-o", out, "--force").out();
                assert_eq!(
                    tenzr!("diff", case.path, out, "-t", name).json(0)["tensors"][0]["status"],
                    "equal",
                    "{name}"
                );
            }
        }
    }
}

#[test]
fn a_copy_has_the_bytes_that_the_reference_library_writes() {
    let folder = scratch();
    let (path, out) =
        (samples().join("types/safetensors/all.safetensors"), folder.path().join("out.safetensors"));
    tenzr!("export", path, "-o", out).out();
    let original = fs::read(path).unwrap();
    let metadata = Some([("format".into(), "pt".into())].into());
    let wanted =
        safetensors::serialize(safetensors::SafeTensors::deserialize(&original).unwrap().tensors(), metadata)
            .unwrap();
    assert!(fs::read(out).unwrap() == wanted);
}

#[test]
fn a_dump_becomes_safetensors() {
    let folder = scratch();
    let [dump, out] = ["w.txt", "w.safetensors"].map(|name| folder.path().join(name));
    fs::write(&dump, "1\n2\n3\n4\n5\n6\n").unwrap();
    tenzr!("export", dump, "--shape", "4x2", "-o", out).refuses("8");
    tenzr!("export", dump, "--shape", "3x2", "--dtype", "int8", "-o", out).out();
    let bytes = fs::read(out).unwrap();
    let tensor = safetensors::SafeTensors::deserialize(&bytes).unwrap().tensor("w").unwrap();
    assert_eq!(
        (tensor.dtype(), tensor.shape(), tensor.data()),
        (safetensors::Dtype::I8, &[3, 2][..], &[1, 2, 3, 4, 5, 6][..])
    );
}

#[test]
fn a_matrix_is_cut_only_on_standard_output_and_says_so() {
    let folder = scratch();
    let [path, out] = ["m.safetensors", "w.txt"].map(|name| folder.path().join(name));
    save(&path, &[("w", &[300, 2], &[1.0; 600])]);
    let printed = tenzr!("export", path, "--format", "matrix").exits(0);
    assert_eq!(printed.out.lines().count(), 257);
    assert!(printed.err.contains("cut to 256 × 2 of its 300 × 2"), "{}", printed.err);
    assert_eq!(tenzr!("export", path, "--format", "matrix", "-o", out).exits(0).err, "");
    assert_eq!(fs::read_to_string(out).unwrap(), "1.0 1.0\n".repeat(300));
}
