//! Tokenizers and chat templates. The ids and texts of `samples/tokenizers/cases.json` are those of transformers and
//! of llama.cpp.

mod nearest;
mod screen;
mod splitting;
mod templates;
mod verdicts;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{samples, save, scratch, tenzr};

const CHATML: &str = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}";
/// More than any of the sample vocabularies has.
const ROWS: usize = 408;

fn sample(name: &str) -> PathBuf {
    samples().join("tokenizers").join(name)
}

fn cases() -> Value {
    serde_json::from_slice(&fs::read(sample("cases.json")).unwrap()).unwrap()
}

/// A folder with a tokenizer, to change.
struct Folder {
    scratch: tempfile::TempDir,
    path: PathBuf,
}

impl Folder {
    /// With only the sample `vocabulary` under the name `file`, and `config` as `tokenizer_config.json`.
    fn new(vocabulary: &str, file: &str, config: &Value) -> Self {
        let scratch = scratch();
        let path = scratch.path().join("model");
        fs::create_dir(&path).unwrap();
        fs::copy(sample(vocabulary), path.join(file)).unwrap();
        Self { scratch, path }.with("tokenizer_config.json", config)
    }

    /// A Llama of one layer that can be converted, with a byte-level tokenizer and no template.
    fn llama() -> Self {
        let config =
            json!({"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"});
        Self::new("bytes.json", "tokenizer.json", &config).with_weights()
    }

    /// Row `n` of its embedding points at an angle of `n / 200` radians, and has a length of `n + 1`.
    fn with_weights(self) -> Self {
        let row = |n: usize| {
            let (sine, cosine) = (n as f32 / 200.0).sin_cos();
            [cosine, sine].map(|value| value * (n + 1) as f32)
        };
        let embedding: Vec<f32> = (0..ROWS).flat_map(row).collect();
        let vectors = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"];
        let matrices =
            ["self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"];
        let vectors = vectors.map(|name| format!("model.{name}.weight"));
        let matrices = matrices.map(|name| format!("model.layers.0.{name}_proj.weight"));
        let mut tensors: Vec<(&str, &[usize], &[f32])> =
            vec![("model.embed_tokens.weight", &[ROWS, 2], &embedding)];
        tensors.extend(vectors.iter().map(|name| (&**name, &[2][..], &[1.0, 0.5][..])));
        tensors.extend(matrices.iter().map(|name| (&**name, &[2, 2][..], &[0.1, 0.2, 0.3, 0.4][..])));
        save(&self.path.join("model.safetensors"), &tensors);
        self.with("config.json", &json!({
            "model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": ROWS, "hidden_size": 2,
            "intermediate_size": 2, "num_hidden_layers": 1, "num_attention_heads": 1, "tie_word_embeddings": true,
            "bos_token_id": 1, "eos_token_id": 2,
        }))
    }

    fn with(self, file: &str, content: &Value) -> Self {
        fs::write(self.path.join(file), content.to_string()).unwrap();
        self
    }

    fn with_template(self, template: &str) -> Self {
        fs::write(self.path.join("chat_template.jinja"), template).unwrap();
        self
    }

    /// With `value` at the JSON `pointer` of `file`.
    fn set(self, file: &str, pointer: &str, value: Value) -> Self {
        let mut content: Value = serde_json::from_slice(&fs::read(self.path.join(file)).unwrap()).unwrap();
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        content.pointer_mut(parent).unwrap()[key] = value;
        self.with(file, &content)
    }

    /// With `value` at the JSON `pointer` of `tokenizer.json`.
    fn rule(self, pointer: &str, value: Value) -> Self {
        self.set("tokenizer.json", pointer, value)
    }

    fn beside(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    #[track_caller]
    fn cast(&self) -> PathBuf {
        tenzr!("cast", self.path, "--to", "F32", "-o", self.beside("out.gguf")).exits(0);
        self.beside("out.gguf")
    }
}

/// A copy of `gguf` at `out`, with `changes` to its `tokenizer.ggml.` keys.
fn changed(gguf: &Path, changes: &Value, out: PathBuf) -> PathBuf {
    let mut edit = tenzr!("edit", gguf, "-o", out, "--force", "--set", "general.description=changed");
    for (key, value) in changes.as_object().unwrap() {
        let value = value.as_str().map_or(value.to_string(), Into::into);
        edit.0.args(["--set", &format!("tokenizer.ggml.{key}={value}")]);
    }
    edit.exits(0);
    out
}

fn ids(path: &Path, text: &str) -> Value {
    tenzr!("tokenize", path, "--text", text).json(0)["ids"].take()
}
