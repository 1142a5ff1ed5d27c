//! Reading text dumps and npy files as people save them.

use std::fs;

use crate::support::{save_npy, scratch, tenzr};

#[test]
fn an_npy_is_rounded_to_the_type_that_is_asked_for() {
    let folder = scratch();
    let path = folder.path().join("m.npy");
    save_npy(&path, [1.0, 2049.0, -3.0, 300.0f64]);
    let printed = tenzr!("export", path, "--dtype", "F16", "--shape", "2x2", "--format", "csv").out();
    assert_eq!(printed.lines().collect::<Vec<_>>(), ["1.0,2048.0", "-3.0,300.0"]);
    assert_eq!(tenzr!("export", path, "--dtype", "I16").out(), "1\n2049\n-3\n300\n");
    tenzr!("ls", path, "--dtype", "I8").refuses("value 2 is 2049");
}

#[test]
fn a_missing_value_is_never_taken_for_a_title_or_a_label() {
    let folder = scratch();
    let path = folder.path().join("m.txt");
    for text in ["NA\n1\n2\n", "null,1,2\n3,4,5\n", "N/A\t1.5\nN/A\t2.5\n", "\"<NA>\"\r\n1\r\n"] {
        fs::write(&path, text).unwrap();
        tenzr!("stats", path).refuses("line 1, column 1");
    }
    fs::write(&path, "weight\n1\n2\n").unwrap();
    assert_eq!(tenzr!("export", path).out(), "1.0\n2.0\n");
}

#[test]
fn a_table_of_whole_numbers_is_read_with_its_heading_or_its_labels() {
    let folder = scratch();
    let path = folder.path().join("m.csv");
    for text in [
        "a,b\n1,2\n3,4\n",
        "x,1,2\ny,3,4\n",
        "Run 7\nname,a,b\nx,1,2\ny,3,4\n",
        "layer,0,1\nx,1.0,2\ny,3.0,4\n",
    ] {
        fs::write(&path, text).unwrap();
        let found = tenzr!("export", path).array();
        assert_eq!((found.values, found.shape.len()), (vec![1.0, 2.0, 3.0, 4.0], 2), "{text}");
    }
    fs::write(&path, "x,1,2\ny,3.5,4\nz,5.5,6\n").unwrap();
    tenzr!("export", path).refuses("may be a heading or values");
    assert_eq!(tenzr!("export", path, "--shape", "3x2").array().values, [1.0, 2.0, 3.5, 4.0, 5.5, 6.0]);
}

#[test]
fn a_dump_of_many_pieces_reads_the_same_however_its_lines_run() {
    let folder = scratch();
    let path = folder.path().join("m.txt");
    let values = Vec::from_iter((0..60_000).map(|at| (at as f32).sin() * 3.0));
    let cells = Vec::from_iter(values.iter().map(f32::to_string));
    let wanted = Vec::from_iter(values.iter().map(|&value| f64::from(value)));
    for (width, separator, end) in
        [(1, "", "\r\n"), (300, "\t", "\r"), (30_000, ", ", "\n"), (60_000, " ", "")]
    {
        let text = String::from_iter(cells.chunks(width).map(|row| row.join(separator) + end));
        let wide = "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes);
        fs::write(&path, if width == 300 { wide.collect() } else { text.into_bytes() }).unwrap();
        let found = tenzr!("export", path).array();
        assert!(found.values == wanted && found.shape[0] as usize == 60_000 / width, "rows of {width}");
    }
    fs::write(&path, format!("{0}\n{0} x\n", cells.join(" "))).unwrap();
    tenzr!("stats", path).refuses("line 2, column 60001: `x`");
    fs::write(&path, format!("{}9007199254740993\n", "12\n".repeat(50_000))).unwrap();
    assert_eq!(tenzr!("stats", path).json(0)["tensors"][0]["max"], 9_007_199_254_740_993u64);
}

#[test]
fn a_table_pasted_with_its_markdown_fences_reads_as_the_table() {
    let folder = scratch();
    let path = folder.path().join("m.txt");
    fs::write(&path, "```\n1.5 2\n3 4\n```\n").unwrap();
    let found = tenzr!("export", path).array();
    assert_eq!((found.values, found.shape), (vec![1.5, 2.0, 3.0, 4.0], vec![2, 2]));
}
