//! How errors and refusals are printed.

use crate::support::{samples, save, scratch, tenzr};

#[test]
fn an_error_is_one_line_and_also_json() {
    assert_eq!(tenzr!("ls", "missing.gguf").exits(2).err, "error: missing.gguf: no such file\n");
    assert_eq!(tenzr!("ls", "missing.gguf").json(2)["error"]["message"], "missing.gguf: no such file");
    assert!(
        tenzr!("ls", "--no-such-flag").json(2)["error"]["message"].to_string().contains("--no-such-flag")
    );
}

#[test]
fn a_dry_run_gives_a_file_in_the_way_as_its_refusal() {
    let (folder, model) = (scratch(), samples().join("convert/llama/good.gguf"));
    let out = folder.path().join("taken.gguf");
    std::fs::write(&out, "mine").unwrap();
    tenzr!("cast", model, "--to", "F16", "-o", out).would_refuse("--force");
    tenzr!("edit", model, "--set", "a=b", "-o", out).would_refuse("--force");
}

#[test]
fn an_infinity_is_an_error_except_in_a_mask() {
    let folder = scratch();
    let path = folder.path().join("m.safetensors");
    for (name, other, status) in [
        ("up.weight", 1.0, 1),
        ("up.weight", 0.0, 1),
        ("mask_token", 1.0, 1),
        ("attn.bias", 0.0, 0),
        ("attn_mask", 1.0, 0),
    ] {
        save(&path, &[(name, &[2, 2], &[other, f32::NEG_INFINITY, other, other])]);
        tenzr!("check", path).exits(status);
    }
}
