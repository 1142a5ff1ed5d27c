//! Pairing by values finds any sound port, and explains no fault away.

use serde_json::Value;

use super::models::{Array, LAYERS, Model, Random, WIDTH, mismatches, original, ported, write};
use crate::support::{items, row, scratch, tenzr};

#[track_caller]
fn by_values(a: &Model, b: &Model, status: i32) -> Value {
    let folder = scratch();
    tenzr!("diff", write(folder.path(), "a", a), write(folder.path(), "b", b), "--by-values").json(status)
}

/// The report of a port with one thing wrong.
#[track_caller]
fn with_fault(spoil: impl Fn(&Model, &mut Model)) -> Value {
    let source = original(1);
    let mut port = ported(&source);
    spoil(&source, &mut port);
    by_values(&source, &port, 1)
}

fn swap(model: &mut Model, a: &str, b: &str) {
    let first = model.insert(a.into(), model[b].clone()).unwrap();
    model.insert(b.into(), first);
}

#[test]
fn a_port_is_found_both_ways_and_put_in_words() {
    for seed in 0..6 {
        let source = original(seed);
        by_values(&ported(&source), &source, 0);
        let report = by_values(&source, &ported(&source), 0);
        for (name, words) in [
            ("embed", "B = A × 5.6"),
            ("layers.1.k.weight", "B's rows 32:48 are A's rows"),
            ("layers.1.up.bias", "B's values 1:128:2 are A's values"),
            ("layers.1.o.weight", "transposed"),
            ("layers.1.experts.2.weight", "B's rows in [2] are A's rows"),
            ("layers.1.norm", "B = A + 1"),
            ("layers.1.decay", "B = -exp(A)"),
        ] {
            assert_eq!(row(&report, "a", name)["transform"], words, "seed {seed}");
        }
        assert!(row(&report, "a", "layers.0.q.weight")["transform"].as_str().unwrap().contains("4 heads"));
    }
}

#[test]
fn what_is_found_is_only_moved_until_it_is_accepted() {
    let (folder, source) = (scratch(), original(1));
    let (a, b) = (write(folder.path(), "a", &source), write(folder.path(), "b", &ported(&source)));
    let report = tenzr!("diff", a, b).json(1);
    assert!(items(&report["tensors"]).iter().all(|row| row["status"] == "moved"));
    assert!(tenzr!("diff", a, b).exits(1).out.contains("With --by-values, this counts as a match"));
    tenzr!("diff", a, b, "--by-values", "-t", "layers.1.k.weight").out();
}

#[test]
fn a_port_is_found_through_quantization() {
    let (folder, source) = (scratch(), original(2));
    let (a, b) = (write(folder.path(), "a", &source), write(folder.path(), "b", &ported(&source)));
    for dtype in ["F16", "Q8_0", "Q4_0"] {
        let quantized = folder.path().join(format!("{dtype}.gguf"));
        tenzr!("cast", b, "--to", dtype, "-t", "rank:2", "-t", "rank:3", "-o", quantized).out();
        tenzr!("diff", a, quantized, "--by-values", "--rounding").out();
        tenzr!("diff", quantized, a, "--by-values", "--rounding").out();
    }
}

#[test]
fn one_changed_value_is_found_in_any_tensor() {
    let mut random = Random(5);
    for name in ported(&original(1)).keys().filter(|name| !name.starts_with("block_") || name.contains("_1/"))
    {
        let place = random.below(1 << 20);
        let report = with_fault(|_, port| {
            let values = &mut port.get_mut(name).unwrap().values;
            let len = values.len();
            values[place % len] += 0.5;
        });
        assert_eq!(mismatches(&report, "b"), [name]);
    }
}

#[test]
fn a_ruined_tensor_is_held_against_the_one_that_its_siblings_point_to() {
    for ruin in [0.0, f32::NAN] {
        let report = with_fault(|_, port| port.get_mut("block_2/wide/w").unwrap().values.fill(ruin));
        assert_eq!(mismatches(&report, "a"), ["layers.2.gate.weight", "layers.2.up.weight"]);
        assert_eq!(mismatches(&report, "b"), ["block_2/wide/w"]);
    }
}

#[test]
fn swapped_layers_are_refused() {
    let report = with_fault(|_, port| swap(port, "block_0/out/w", "block_2/out/w"));
    assert_eq!(mismatches(&report, "b"), ["block_0/out/w", "block_2/out/w"]);
    let note = &row(&report, "b", "block_0/out/w")["note"];
    assert_eq!(note, "out of place: B has the values of layers.2.o.weight here");

    let report = with_fault(|_, port| {
        for name in port.keys().filter(|name| name.contains("_0/")).cloned().collect::<Vec<_>>() {
            swap(port, &name, &name.replace("_0/", "_1/"));
        }
    });
    assert_eq!(mismatches(&report, "b").len(), 2 * 9);
}

#[test]
fn a_layer_that_maps_unlike_its_siblings_is_refused() {
    let part = |source: &Model, role: &str| source[&format!("layers.1.{role}.weight")].clone();
    type Fault<'a> = (&'a str, &'a dyn Fn(&Model) -> Array);
    let faults: [Fault; 5] = [
        ("mix/w", &|model| Array::joined(&[&part(model, "q"), &part(model, "k"), &part(model, "v")])),
        ("wide/w", &|model| part(model, "up").interleaved(&part(model, "gate"))),
        ("out/w", &|model| part(model, "o")),
        ("out/w", &|model| part(model, "o").transposed().map(|value| value * 2.0)),
        ("scale", &|model| model["layers.1.norm"].clone()),
    ];
    for (role, fault) in faults {
        let name = format!("block_1/{role}");
        let report = with_fault(|source, port| _ = port.insert(name.clone(), fault(source)));
        assert_eq!(mismatches(&report, "b"), [&name]);
        assert!(report["tensors"][0]["note"].as_str().unwrap().starts_with("unlike the other layers"));
    }
    let report = with_fault(|_, port| swap(port, "block_1/out/b", "block_1/scale"));
    assert_eq!(mismatches(&report, "b"), ["block_1/out/b", "block_1/scale"]);
}

#[test]
fn parts_whose_names_cross_are_refused_even_in_every_layer() {
    let source = original(1);
    let rename = |name: &str| format!("blk.{}", name.trim_start_matches("layers.")).replace(".weight", "_w");
    let mut port: Model = source.iter().map(|(name, array)| (rename(name), array.clone())).collect();
    by_values(&source, &port, 0);
    for layer in 0..LAYERS {
        swap(&mut port, &format!("blk.{layer}.gate_w"), &format!("blk.{layer}.up_w"));
    }
    let report = by_values(&source, &port, 1);
    assert_eq!(mismatches(&report, "b").len(), 2 * LAYERS);
    let note = &row(&report, "b", "blk.1.gate_w")["note"];
    assert_eq!(note, "out of place: B has the values of layers.1.up.weight here");
}

#[test]
fn namesakes_that_were_swapped_say_whose_values_they_have() {
    let source = original(1);
    let mut swapped = source.clone();
    swap(&mut swapped, "layers.0.k.weight", "layers.2.k.weight");
    let report = by_values(&source, &swapped, 1);
    let found = row(&report, "b", "layers.0.k.weight");
    assert_eq!(found["paired_by"], "name");
    assert_eq!(found["note"], "out of place: B has the values of layers.2.k.weight here");
}

#[test]
fn experts_out_of_order_are_refused_even_in_every_layer() {
    let report = with_fault(|_, port| {
        for layer in 0..LAYERS {
            let stack = port.get_mut(&format!("block_{layer}/stack")).unwrap();
            *stack = stack.picked([0, 2, 1]);
        }
    });
    assert_eq!(mismatches(&report, "a").len(), 2 * LAYERS);
}

#[test]
fn rows_in_no_regular_order_are_refused() {
    let swapped: Vec<usize> = (0..40).map(|row| if row == 7 || row == 30 { 37 - row } else { row }).collect();
    let mut shuffled: Vec<usize> = (0..40).collect();
    let mut random = Random(3);
    for row in 1..40 {
        shuffled.swap(row, random.below(row + 1));
    }
    for order in [swapped, shuffled] {
        let report =
            with_fault(|_, port| _ = port.insert("table".into(), port["table"].picked(order.clone())));
        assert_eq!(mismatches(&report, "b"), ["table"]);
    }
}

#[test]
fn a_part_that_nothing_accounts_for_is_listed() {
    let report = with_fault(|_, port| {
        port.insert("table".into(), Array::joined(&[&port["table"], &Random(9).array(&[8, WIDTH])]));
    });
    assert_eq!(report["tensors"][0]["status"], "only_b");
    assert_eq!(report["tensors"][0]["note"], "nothing accounts for its rows 40:48");
    assert_eq!(mismatches(&report, "a"), ["-"]);
}

#[test]
fn unrelated_models_stay_unpaired_even_where_they_look_alike() {
    let [mut a, mut b] = [original(1), ported(&original(2))];
    for (model, name, seed) in [(&mut a, "final", 3), (&mut b, "last", 4)] {
        model.insert(format!("{name}.norm"), Random(seed).array(&[WIDTH]).map(|value| 1.0 + value / 100.0));
        model.insert(format!("{name}.bias"), Random(seed).array(&[WIDTH]).map(|_| 0.0));
    }
    let report = by_values(&a, &b, 1);
    assert!(items(&report["tensors"]).iter().all(|row| row["paired_by"].is_null()));
    assert_eq!(
        (&report["total"]["verdict"], &report["total"]["compared"]),
        (&"not_verified".into(), &0.0.into())
    );
}

#[test]
fn zero_rows_constants_and_twins_are_placed_by_what_surrounds_them() {
    let mut source = original(1);
    for layer in 0..LAYERS {
        let mut zero = |role: &str, values: std::ops::Range<usize>| {
            source.get_mut(&format!("layers.{layer}.{role}")).unwrap().values[values].fill(0.0);
        };
        zero("q.weight", 8 * WIDTH..16 * WIDTH);
        for (role, len) in [("q.bias", WIDTH), ("k.bias", 16), ("v.bias", 16), ("o.bias", WIDTH)] {
            zero(role, 0..len);
        }
    }
    source.insert("head".into(), source["embed"].clone());
    by_values(&source, &ported(&source), 0);
}

#[test]
fn a_fine_tune_under_other_names_is_paired_and_different() {
    let source = original(1);
    let noise = original(2);
    let mut tuned = source.clone();
    for (name, array) in &mut tuned {
        for (value, change) in array.values.iter_mut().zip(&noise[name].values) {
            *value += change / 50.0;
        }
    }
    let report = by_values(&source, &ported(&tuned), 1);
    for name in source.keys().filter(|name| name.ends_with("weight")) {
        let found = row(&report, "a", name);
        assert_eq!(found["status"], "different", "{name}");
        assert!((0.015..0.025).contains(&found["rel_l2"].as_f64().unwrap()), "{found}");
    }
}

#[test]
fn namesakes_are_laid_out_anew_only_if_all_layers_are() {
    let source = original(1);
    let transposed: Model = source.iter().map(|(name, array)| (name.clone(), array.transposed())).collect();
    let report = by_values(&source, &transposed, 0);
    assert_eq!(row(&report, "a", "layers.0.q.weight")["transform"], "transposed");
    assert_eq!(row(&report, "a", "layers.0.q.bias")["paired_by"], "name");

    let mut one = source.clone();
    one.insert("layers.1.up.weight".into(), transposed["layers.1.up.weight"].clone());
    assert_eq!(by_values(&source, &one, 1)["tensors"][0]["status"], "shape");

    let mut misread = source.clone();
    misread.get_mut("embed").unwrap().shape.reverse();
    assert_eq!(by_values(&source, &misread, 1)["tensors"][0]["status"], "shape");
}

#[test]
fn names_that_only_count_tensors_say_nothing_of_layers() {
    let source = original(1);
    let mut arrays: Vec<Array> = source.values().map(Array::transposed).collect();
    let mut random = Random(3);
    for at in 1..arrays.len() {
        arrays.swap(at, random.below(at + 1));
    }
    let numbered: Model =
        arrays.into_iter().enumerate().map(|(at, array)| (format!("arr_{at}"), array)).collect();
    by_values(&source, &numbered, 0);
}

#[test]
fn among_very_many_tensors_a_sample_decides_whether_to_search() {
    let many = |seed: u64, prefix: &str| -> Model {
        let mut random = Random(seed);
        (0..4200).map(|number| (format!("{prefix}{number}"), random.array(&[4, 16]))).collect()
    };
    let report = by_values(&many(1, "a"), &many(2, "b"), 1);
    assert!(items(&report["caveats"])[0].as_str().unwrap().contains("a sample"), "{}", report["caveats"]);
    assert_eq!(by_values(&many(1, "a"), &many(1, "b"), 0)["total"]["paired_by"]["values"], 4200);
}
