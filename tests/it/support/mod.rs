//! Running the program, reading the samples, and making small models.

pub mod explorer;
pub mod server;

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use npyz::{NpyFile, WriterBuilder};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::Value;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_tenzr-tui");
/// Any other name means the best level that the machine has.
pub const SIMD_LEVELS: [&str; 4] = ["baseline", "sse4.2", "avx2", "best"];

/// Runs the program with arguments of mixed types.
macro_rules! tenzr {
    ($($argument:expr),* $(,)?) => { $crate::support::Run::new(&[$(std::ffi::OsStr::new(&$argument)),*]) };
}
pub(crate) use tenzr;

pub struct Run(pub Command);

pub struct Printed {
    pub out: String,
    pub err: String,
}

impl Run {
    pub fn new(arguments: &[&OsStr]) -> Self {
        let mut command = Command::new(PROGRAM);
        command.args(arguments);
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            let is_for_the_hub =
                ["HF_", "HUGGING", "TRANSFORMERS_"].iter().any(|start| upper.starts_with(start));
            if is_for_the_hub || upper.ends_with("_PROXY") {
                command.env_remove(name);
            }
        }
        command.env("HF_HOME", samples().join("absent"));
        Self(command)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    #[track_caller]
    pub fn exits(mut self, status: i32) -> Printed {
        let output = self.0.output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert_eq!(output.status.code(), Some(status), "{:?}: {err}", self.0);
        Printed { out, err }
    }

    #[track_caller]
    pub fn out(self) -> String {
        self.exits(0).out
    }

    #[track_caller]
    pub fn json(mut self, status: i32) -> Value {
        self.0.arg("--json");
        serde_json::from_str(&self.exits(status).out).unwrap()
    }

    #[track_caller]
    pub fn refuses(self, saying: &str) {
        let message = self.exits(2).err;
        assert!(message.contains(saying), "the message does not say {saying:?}: {message}");
    }

    /// As a dry run, it says what would stop it.
    #[track_caller]
    pub fn would_refuse(mut self, saying: &str) {
        self.0.arg("--dry-run");
        let refusal = self.json(0)["refusal"].to_string();
        assert!(refusal.contains(saying), "the refusal does not say {saying:?}: {refusal}");
    }

    /// The array that it writes when it is given `-o`.
    #[track_caller]
    pub fn array(mut self) -> Array {
        let folder = scratch();
        let path = folder.path().join("out.npy");
        self.0.arg("-o").arg(&path);
        self.exits(0);
        Array::of(NpyFile::new(fs::File::open(path).unwrap()).unwrap())
    }
}

pub fn scratch() -> tempfile::TempDir {
    tempfile::tempdir().unwrap()
}

pub fn samples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples")
}

pub fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<String> =
        fs::read_dir(folder).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], |list| list)
}

/// The row of `report` whose `key` is `name`.
#[track_caller]
pub fn row<'a>(report: &'a Value, key: &str, name: &str) -> &'a Value {
    items(&report["tensors"])
        .iter()
        .find(|row| row[key] == name)
        .unwrap_or_else(|| panic!("no row for {name} in {report}"))
}

pub struct Case {
    pub folder: PathBuf,
    pub path: PathBuf,
    pub spec: Value,
}

impl Case {
    pub fn all(group: &str) -> Vec<Self> {
        let cases: Vec<_> = names_in(&samples().join(group))
            .iter()
            .map(|name| Self::named(&format!("{group}/{name}")))
            .collect();
        assert!(!cases.is_empty());
        cases
    }

    pub fn named(name: &str) -> Self {
        let folder = samples().join(name);
        let spec: Value = serde_json::from_slice(&fs::read(folder.join("case.json")).unwrap()).unwrap();
        Self { path: folder.join(spec["open"].as_str().unwrap()), folder, spec }
    }

    /// Each tensor, with the values that a reference library reads from it.
    pub fn expected(&self) -> Vec<(&str, Array)> {
        let names = items(&self.spec["tensors"]).iter().enumerate();
        names
            .map(|(at, name)| {
                (name.as_str().unwrap(), Array::in_archive(&self.folder.join("expected.npz"), at))
            })
            .collect()
    }
}

/// An array as an independent reader sees it.
#[derive(Debug)]
pub struct Array {
    pub shape: Vec<u64>,
    /// Magnitudes, for complex values.
    pub values: Vec<f64>,
    /// Each value without loss, and with one spelling for NaN.
    pub exact: Vec<String>,
}

impl Array {
    pub fn in_archive(path: &Path, at: usize) -> Self {
        Self::of(npyz::npz::NpzArchive::open(path).unwrap().by_name(&format!("arr_{at}")).unwrap().unwrap())
    }

    fn of(file: NpyFile<impl Read>) -> Self {
        let (shape, code) = (file.shape().to_vec(), file.dtype().descr());
        let float = |value: f64| (value, (value + 0.0).to_string());
        let whole = |value: i128| (value as f64, value.to_string());
        macro_rules! read {
            ($type:ty, $convert:expr) => {
                file.into_vec::<$type>().unwrap().into_iter().map(|value| $convert(value.into())).unzip()
            };
        }
        let complex =
            |z: npyz::num_complex::Complex32| (f64::from(z.re).hypot(z.im.into()), format!("{z:?}"));
        let (values, exact) = match &code[2..4] {
            "b1" => read!(bool, whole),
            "i1" => read!(i8, whole),
            "u1" => read!(u8, whole),
            "i2" => read!(i16, whole),
            "u2" => read!(u16, whole),
            "i4" => read!(i32, whole),
            "u4" => read!(u32, whole),
            "i8" => read!(i64, whole),
            "u8" => read!(u64, whole),
            "f2" => read!(npyz::half::f16, float),
            "f4" => read!(f32, float),
            "f8" => read!(f64, float),
            _ => read!(npyz::num_complex::Complex32, complex),
        };
        Self { shape, values, exact }
    }

    #[track_caller]
    pub fn assert_matches(&self, wanted: &Self, tolerance: f64, what: &str) {
        assert_eq!(self.shape, wanted.shape, "{what}");
        let largest = wanted.values.iter().fold(0.0, |largest: f64, value| largest.max(value.abs()));
        for at in 0..wanted.values.len() {
            let is_close = (self.values[at] - wanted.values[at]).abs() < tolerance * largest;
            assert!(
                self.exact[at] == wanted.exact[at] || is_close,
                "{what}[{at}] is {}, not {}",
                self.exact[at],
                wanted.exact[at]
            );
        }
    }
}

#[track_caller]
pub fn assert_near(got: &Value, wanted: f64, slack: f64, what: &str) {
    assert!(
        (got.as_f64().unwrap() - wanted).abs() <= 2e-6 * wanted.abs() + slack,
        "{what} is {got}, not {wanted}"
    );
}

/// A safetensors file of F32 tensors, written by the reference library.
pub fn save(path: &Path, tensors: &[(&str, &[usize], &[f32])]) {
    let views = tensors.iter().map(|&(name, shape, values)| {
        (name, TensorView::new(Dtype::F32, shape.into(), bytemuck::cast_slice(values)).unwrap())
    });
    fs::write(path, safetensors::serialize(views, Some([("format".into(), "pt".into())].into())).unwrap())
        .unwrap();
}

/// A safetensors file with this header and `bytes` of zeros that take no room on disk.
pub fn save_sparse(path: &Path, header: &Value, bytes: u64) -> u64 {
    let header = header.to_string();
    fs::write(path, [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()).unwrap();
    let start = 8 + header.len() as u64;
    fs::File::options().write(true).open(path).unwrap().set_len(start + bytes).unwrap();
    start
}

/// Saves one F32 tensor `w` of 64 GiB, so that no scan of it ends before a test has acted. Never write it out.
pub fn save_endless(path: &Path) {
    save_zeros(path, 1 << 36);
}

/// The size of an input whose copy outlasts a test's next step, and still fits on the disk if a cancel breaks.
pub const SLOW_TO_WRITE: u64 = 4 << 30;

/// Saves one F32 tensor `w` of `bytes` bytes, which takes no room on disk.
pub fn save_zeros(path: &Path, bytes: u64) {
    let tensor =
        serde_json::json!({ "dtype": "F32", "shape": [bytes >> 18, 1 << 16], "data_offsets": [0, bytes] });
    save_sparse(path, &serde_json::json!({ "w": tensor }), bytes);
}

/// Fails the test if `is_done` never holds.
#[track_caller]
pub fn wait_until(mut is_done: impl FnMut() -> bool) {
    for _ in 0..60_000 {
        if is_done() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    panic!("it never happened");
}

/// The codes of the problems in a report.
pub fn codes(report: &Value) -> Vec<&str> {
    items(&report["problems"]).iter().filter_map(|problem| problem["code"].as_str()).collect()
}

/// The names of the tensors in a listing.
pub fn names(listing: &Value) -> Vec<&str> {
    items(&listing["tensors"]).iter().filter_map(|tensor| tensor["name"].as_str()).collect()
}

pub fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for name in names_in(from) {
        fs::copy(from.join(&name), to.join(&name)).unwrap();
    }
}

/// Sets keys of the object at `pointer` in a JSON file.
pub fn edit_json(path: &Path, pointer: &str, settings: Value) {
    let mut config: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    for (key, value) in settings.as_object().unwrap() {
        config.pointer_mut(pointer).unwrap()[key] = value.clone();
    }
    fs::write(path, config.to_string()).unwrap();
}

pub fn save_npy<T: npyz::AutoSerialize>(path: &Path, values: impl IntoIterator<Item = T>) {
    let options = npyz::WriteOptions::new().default_dtype();
    let mut writer = options.writer(fs::File::create(path).unwrap()).begin_1d().unwrap();
    writer.extend(values).unwrap();
    writer.finish().unwrap();
}
