//! PyTorch files and NumPy archives. `opening.rs` holds each sample to its library's values.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::json;
use tenzr_tui::checkpoint::all_models;

use crate::support::explorer::Explorer;
use crate::support::server::{Reply, Server};
use crate::support::{Case, codes, items, names, row, samples, save, scratch, tenzr};

/// A file that holds the pickle with these instructions.
fn pickled(folder: &Path, instructions: &[u8]) -> PathBuf {
    let path = folder.join("m.pt");
    fs::write(&path, [b"\x80\x02", instructions, b"."].concat()).unwrap();
    path
}

#[test]
fn what_a_pickle_would_call_is_named_and_not_run() {
    let folder = scratch();
    let target = folder.path().join("was-run");
    let opens = format!("cio\nopen\n(V{}\nVw\ntR", target.display());
    // The result is thrown away, so only the instructions show the call.
    let path = pickled(folder.path(), format!("{opens}0}}").as_bytes());
    let report = tenzr!("check", path).json(0);
    assert_eq!(codes(&report), ["pickle-code"]);
    assert!(report["problems"][0]["message"].as_str().unwrap().contains("io.open"));
    // Python would make the call before it met the damage.
    tenzr!("ls", pickled(folder.path(), &[opens.as_bytes(), b"\xff"].concat())).refuses("io.open");
    assert!(!target.exists());
    assert!(codes(&tenzr!("ls", Case::named("files/pytorch-views").path).json(0)).is_empty());
}

#[test]
fn a_pickle_cannot_unfold_or_nest_without_bound() {
    let folder = scratch();
    // Each tuple holds the one before it twice, under 2⁶⁰ names in all.
    let doubling = [&b"}"[..], &b"2\x86".repeat(60)].concat();
    tenzr!("ls", pickled(folder.path(), &doubling)).refuses("unfold past the limit");
    let nested = [&b"}"[..], &b"\x85".repeat(100_000)].concat();
    tenzr!("ls", pickled(folder.path(), &nested)).refuses("nest deeper");
    tenzr!("ls", pickled(folder.path(), &b"N".repeat(1_100_000))).refuses("stack is past the limit");
    tenzr!("ls", pickled(folder.path(), b"\x8e\xff\xff\xff\xff\xff\xff\xff\xff")).refuses("truncated");
}

#[test]
fn a_view_cannot_reach_past_its_storage() {
    let (folder, case) = (scratch(), Case::named("files/pytorch-legacy"));
    let mut bytes = fs::read(&case.path).unwrap();
    // The first dimension of the first tensor's shape, (4, 5, 3).
    let at = bytes.windows(6).position(|window| window == b"K\x04K\x05K\x03").unwrap();
    bytes[at + 1] = 5;
    let path = folder.path().join("m.pt");
    fs::write(&path, bytes).unwrap();
    tenzr!("export", path, "-t", "plain").refuses("past the end of its storage");
    tenzr!("export", path, "-t", "stepped").out();
}

#[test]
fn tied_tensors_count_once_and_a_cast_keeps_every_value() {
    let (folder, case) = (scratch(), Case::named("files/pytorch-views"));
    let listing = tenzr!("ls", case.path).json(0);
    let elements: u64 =
        items(&listing["tensors"]).iter().filter_map(|tensor| tensor["elements"].as_u64()).sum();
    assert_eq!(listing["parameters"], elements - 60);
    let out = folder.path().join("out.safetensors");
    tenzr!("cast", case.path, "--to", "F32", "-o", out).out();
    for (name, wanted) in case.expected() {
        tenzr!("export", out, "-t", name).array().assert_matches(&wanted, 0.0, name);
    }
}

#[test]
fn a_name_that_one_side_lacks_is_a_difference_and_says_whose_storage_it_shares() {
    let (folder, case) = (scratch(), Case::named("files/pytorch-views"));
    for (dropped, kept) in [("tied", "plain"), ("plain", "tied")] {
        let out = folder.path().join(format!("{kept}.safetensors"));
        tenzr!("edit", case.path, "--drop", dropped, "--drop", "scalar", "-o", out).out();
        let report = tenzr!("diff", case.path, out).json(1);
        let pair = row(&report, "a", dropped);
        assert_eq!(pair["status"], "only_a");
        assert!(pair["note"].as_str().unwrap().contains(&format!("one tensor with {kept}")));
        assert!(row(&report, "a", "scalar")["note"].is_null());
    }
}

#[test]
fn files_of_plain_values_differ_by_those() {
    let folders = [scratch(), scratch()];
    let early = pickled(folders[0].path(), b"}Vlast_epoch\nK\x03s");
    let late = pickled(folders[1].path(), b"}Vlast_epoch\nK\x06s");
    assert_eq!(tenzr!("diff", early, early).json(0)["total"]["verdict"], "equal");
    let report = tenzr!("diff", early, late).json(1);
    assert_eq!(report["settings"], json!([{ "key": "last_epoch", "a": 3, "b": 6 }]));
    Explorer::open(&[early, late], 100, 24).settle().shows("last_epoch 3 → 6").hides("No pair");
}

#[test]
fn an_array_that_cannot_be_read_is_not_said_to_differ() {
    let case = Case::named("files/npz-stored");
    let report = tenzr!("diff", case.path, case.path).json(1);
    assert_eq!(report["total"]["verdict"], "not_verified");
    assert!(report["total"]["first_different"].is_null());
}

#[test]
fn a_trainers_files_are_not_the_model_but_open_by_name() {
    let folder = scratch();
    let state = Case::named("files/pytorch-protocol-3").path;
    for name in ["optimizer.pt", "rng_state_0.pth", "training_args.bin"] {
        fs::copy(&state, folder.path().join(name)).unwrap();
    }
    tenzr!("ls", folder.path()).refuses("holds no");
    fs::copy(Case::named("files/pytorch-views").path, folder.path().join("pytorch_model.bin")).unwrap();
    fs::write(folder.path().join("openvino_model.bin"), [1, 2, 3, 0, 0, 9, 9, 9, 9]).unwrap();
    assert_eq!(tenzr!("ls", folder.path()).json(0)["format"], "pytorch");
    save(&folder.path().join("model.safetensors"), &[("w", &[1], &[1.0])]);
    assert_eq!(names(&tenzr!("ls", folder.path()).json(0)), ["w"]);
    row(&tenzr!("ls", folder.path().join("optimizer.pt")).json(0), "name", "optimizer.state.0.exp_avg");
    let models =
        ["model.safetensors", "pytorch_model.bin", "optimizer.pt"].map(|name| folder.path().join(name));
    assert_eq!(all_models(folder.path().as_os_str()).unwrap(), models);
}

#[test]
fn pytorch_shards_open_from_their_index() {
    let folder = scratch();
    let mut weight_map = serde_json::Map::new();
    let mut files = Vec::new();
    for (number, sample) in [(1, "files/pytorch-views"), (2, "files/pytorch-types")] {
        let (case, file) = (Case::named(sample), format!("pytorch_model-0000{number}-of-00002.bin"));
        fs::copy(&case.path, folder.path().join(&file)).unwrap();
        weight_map.extend(case.expected().into_iter().map(|(name, _)| (name.into(), json!(file))));
        files.push(folder.path().join(file));
    }
    let index = json!({ "weight_map": weight_map }).to_string();
    fs::write(folder.path().join("pytorch_model.bin.index.json"), index).unwrap();
    for path in [folder.path(), &files[1]] {
        assert_eq!(names(&tenzr!("ls", path).json(0)).len(), weight_map.len());
    }
    fs::remove_file(&files[0]).unwrap();
    assert!(codes(&tenzr!("ls", folder.path()).json(0)).contains(&"missing-shard"));
}

#[test]
fn archives_read_the_same_from_a_server() {
    let server = Server::start(|request| match fs::read(samples().join(format!("files{}", request.path))) {
        Ok(bytes) => Reply::ranged(request, &bytes),
        Err(_) => Reply::new(404, ""),
    });
    for name in ["pytorch-views/m.pt", "pytorch-legacy/m.pth", "pytorch-deflated/m.pt"] {
        let report =
            tenzr!("diff", samples().join("files/pytorch-views/m.pt"), format!("{}/{name}", server.url))
                .json(0);
        assert_eq!(items(&report["tensors"]).len(), 11, "{name}");
    }
    // One of its members lies as if PyTorch had aligned it, eight bytes further on.
    let streamed = format!("{}/pytorch-streamed/m.pt", server.url);
    let report = tenzr!("diff", samples().join("files/pytorch-streamed/m.pt"), streamed).json(0);
    assert_eq!(items(&report["tensors"]).len(), 5);
}

#[test]
fn a_folder_or_an_index_of_npy_files_is_one_model() {
    let top = scratch();
    for (side, last) in [("a", 1.0), ("b", 2.0)] {
        let (model, folder) = (top.path().join(format!("{side}.safetensors")), top.path().join(side));
        save(&model, &[("q", &[2], &[1.0, 1.0]), ("r", &[2], &[1.0, last])]);
        fs::create_dir(&folder).unwrap();
        tenzr!("export", model, "--format", "npy", "-o", folder).out();
        let index = json!({ "weight_map": { "first": "q.npy", "second": "r.npy" } });
        fs::write(folder.join("arrays.json"), index.to_string()).unwrap();
    }
    for (file, [same, other]) in [("", ["q", "r"]), ("arrays.json", ["first", "second"])] {
        let report = tenzr!("diff", top.path().join("a").join(file), top.path().join("b").join(file)).json(1);
        assert_eq!(
            [same, other].map(|name| row(&report, "a", name)["status"].clone()),
            ["equal", "different"]
        );
    }
}

#[test]
fn a_cut_npz_is_not_written_as_if_it_were_whole() {
    let folder = scratch();
    let bytes = fs::read(Case::named("files/npz-stored").path).unwrap();
    let last = bytes.windows(4).rposition(|window| window == b"PK\x03\x04").unwrap();
    let path = folder.path().join("a.npz");
    fs::write(&path, &bytes[..last]).unwrap();
    tenzr!("export", path, "-t", "dtype:F32", "-o", folder.path().join("out.safetensors"))
        .refuses("cut short");
    tenzr!("export", path, "-t", "ids").out();
}

#[test]
fn a_large_deflated_array_is_read_anywhere_and_held_to_its_checksum() {
    const LEN: u32 = 9 << 20;
    let folder = scratch();
    let path = folder.path().join("a.npz");
    let mut archive = rawzip::ZipArchiveWriter::new(fs::File::create(&path).unwrap());
    let (mut member, config) =
        archive.new_file("big.npy").compression_method(rawzip::CompressionMethod::DEFLATE).start().unwrap();
    let mut data = config.wrap(flate2::write::DeflateEncoder::new(&mut member, flate2::Compression::fast()));
    data.write_all(&tenzr_tui::format::npy::header(tenzr_tui::dtype::DType::U32, &[LEN.into()])).unwrap();
    let values: Vec<u32> = (0..LEN).map(|at| at >> 10).collect();
    data.write_all(bytemuck::cast_slice(&values)).unwrap();
    let (encoder, descriptor) = data.finish().unwrap();
    encoder.finish().unwrap();
    member.finish(descriptor).unwrap();
    archive.finish().unwrap();

    assert_eq!(tenzr!("export", path, "--slice", "5242879:5242881").out(), "5119\n5120\n");
    assert_eq!(tenzr!("stats", path).json(0)["tensors"][0]["max"].as_f64(), Some(((LEN >> 10) - 1).into()));
    let mut bytes = fs::read(&path).unwrap();
    let checksum = bytes.windows(4).rposition(|window| window == b"PK\x01\x02").unwrap() + 16;
    bytes[checksum] ^= 1;
    fs::write(&path, bytes).unwrap();
    tenzr!("export", path, "--slice", "-1:").refuses("checksum");
}

#[test]
fn wrapped_modules_keep_their_names_and_a_masked_array_is_not_passed_over() {
    let folder = scratch();
    let masked = b"cnumpy.ma.core\n_mareconstruct\n)R";
    let fields = [&b"}(V_parameters\n}Vweight\n"[..], masked, b"sV_modules\n}u"].concat();
    let module = [&b"ctorch.nn.modules.linear\nLinear\n)\x81"[..], &fields, b"b"].concat();
    for (class, argument, name) in [
        (&b"ctorch._dynamo.eval_frame\nOptimizedModule\n"[..], &module, "_orig_mod.weight"),
        (b"ctorch.fx.graph_module\nreduce_graph_module\n", &fields, "weight"),
    ] {
        let path = pickled(folder.path(), &[class, argument, b"N\x86R"].concat());
        assert_eq!(names(&tenzr!("ls", path).json(0)), [name]);
        assert_eq!(tenzr!("diff", path, path).json(1)["tensors"][0]["status"], "unreadable");
    }
}

#[test]
fn a_changed_bit_in_an_archive_fails_its_checksum() {
    let (folder, case) = (scratch(), Case::named("files/pytorch-views"));
    let problems =
        |path: &Path| crate::fuzz_driver::open(path).unwrap().checksum_problems(&Default::default()).unwrap();
    assert!(problems(&case.path).is_empty());
    let offset = row(&tenzr!("ls", case.path).json(0), "name", "parameter")["offset"].as_u64().unwrap();
    let mut bytes = fs::read(&case.path).unwrap();
    bytes[offset as usize] ^= 1;
    let path = folder.path().join("m.pt");
    fs::write(&path, bytes).unwrap();
    assert!(problems(&path)[0].message.ends_with("spoils: parameter"));
}

#[test]
fn values_are_not_read_where_their_own_zip_header_places_them_elsewhere() {
    /// From the start of a member's name back to the length of its padding.
    const PADDING_LENGTH: usize = 2;
    let (folder, case) = (scratch(), Case::named("files/pytorch-views"));
    let offset = row(&tenzr!("ls", case.path).json(0), "name", "parameter")["offset"].as_u64().unwrap();
    let mut bytes = fs::read(&case.path).unwrap();
    let name = memchr::memmem::rfind(&bytes[..offset as usize], b"archive/data/").unwrap();
    bytes[name - PADDING_LENGTH] += 4;
    let path = folder.path().join("m.pt");
    fs::write(&path, bytes).unwrap();

    tenzr!("export", path, "-t", "parameter").refuses("parameter: its zip header");
    let checked = tenzr!("check", path).json(1);
    assert_eq!(
        (codes(&checked), &checked["problems"][0]["tensor"]),
        (vec!["unloadable", "empty"], &json!("parameter"))
    );
    assert_eq!(checked["scanned"], 11);
    let stats = tenzr!("stats", path, "-t", "plain", "-t", "parameter").json(2);
    assert_eq!((names(&stats), &stats["unreadable"]), (vec!["plain"], &json!(["parameter"])));
    let series = tenzr!("series", case.path, path).json(2);
    assert!(series["steps"][1]["problem"].as_str().unwrap().contains("parameter: its zip header"));
    let report = tenzr!("diff", case.path, path).json(1);
    assert_eq!(row(&report, "a", "parameter")["status"], "unreadable");
    assert_eq!(row(&report, "a", "plain")["status"], "equal");
}

#[test]
fn an_array_of_text_spoils_only_itself_in_a_folder_of_npy_files() {
    let folder = scratch();
    for (name, descr) in [("labels.npy", "<U1"), ("out.npy", "<f4")] {
        let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': (1,), }}\n");
        let length = (header.len() as u16).to_le_bytes();
        let file = [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), b"a\0\0\0"].concat();
        fs::write(folder.path().join(name), file).unwrap();
    }
    let listing = tenzr!("ls", folder.path()).json(0);
    assert_eq!(names(&listing), ["labels", "out"]);
    assert_eq!(codes(&listing), ["unknown-type"]);
    tenzr!("ls", folder.path().join("labels.npy")).refuses("its element type (<U1) is not supported");
}
