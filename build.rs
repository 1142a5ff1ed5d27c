//! Packs the transformers half of the atlas into the program. Each file is compressed by itself, so that opening a
//! model inflates only the file of its architecture.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::Path;
use std::{env, fs};

use flate2::Compression;
use flate2::write::DeflateEncoder;

const FOLDER: &str = "assets/atlas/transformers";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={FOLDER}");
    let mut paths: Vec<_> =
        fs::read_dir(FOLDER)?.map(|file| Ok(file?.path())).collect::<std::io::Result<_>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
    paths.sort();

    let mut packed = Vec::new();
    // A line for each file: its name, and where it starts.
    let mut contents = String::from("\n");
    for path in paths {
        writeln!(contents, "{} {}", path.file_stem().unwrap_or_default().display(), packed.len())?;
        let mut encoder = DeflateEncoder::new(&mut packed, Compression::best());
        encoder.write_all(&fs::read(&path)?)?;
        encoder.finish()?;
    }
    let out = env::var("OUT_DIR")?;
    fs::write(Path::new(&out).join("transformers.deflate"), packed)?;
    fs::write(Path::new(&out).join("transformers.contents"), contents)?;
    Ok(())
}
