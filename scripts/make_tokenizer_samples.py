"""Writes tests/samples/tokenizers: small tokenizers, with the ids that transformers and llama.cpp give for some texts.

usage: make_tokenizer_samples.py LLAMA_TOKENIZE
"""

import io
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import gguf
import sentencepiece
import tokenizers as tk
import transformers as tf

OUT = Path(__file__).resolve().parents[1] / "tests/samples/tokenizers"
LINES = (
    "\n".join(topics[key] for key in sorted(topics))[:60_000].splitlines()
    + ["2024 12345 it's  (a)\n\n"] * 300
)
TEXTS = [
    "",
    "Hello world",
    " it's 12345,  (a)\n\nTHE   end ",
    "Héllo 中文 🙂",
    "a<s> b</s>\n<tool>c",
    "the\tstatement",
    "cafe\u0301",
]
SPECIAL = ["<unk>", "<s>", "</s>"]
CHATS: dict[str, Any] = {
    "messages": [
        {"role": "system", "content": " Be <b>brief</b>. "},
        {"role": "user", "content": "Où?\nHere"},
    ],
    "tools": [
        {"name": "find", "description": "Café <b>", "parameters": {"z": [1, 2.5, None, True], "a": {}}}
    ],
}
TEMPLATES = [
    "{{ bos_token }}{% for m in messages %}\n  {% if not loop.first %}\n|{% endif %}{{ m.content.strip().upper() }}\n{% endfor %}\n",
    "{{ tools | tojson }}|{{ tools | tojson(indent=2, sort_keys=true) }}|{{ tools | tojson(ensure_ascii=true, separators=(',', ':')) }}",
    "{% set ns = namespace(all=[]) %}{% for m in messages[::-1] %}{% set ns.all = ns.all + [m.role] %}{% endfor %}{{ ns.all }} {{ none }} {{ 1 == 1 }}",
    "{% for m in messages %}{% generation %}{{ m['content'].split('\\n')[-1] }}{% endgeneration %}{% break %}{% endfor %}{{ add_generation_prompt }}",
    "{{ documents is iterable }} {{ 'a' is sequence }} {% set a, b = 1, {'k': {'%}': 2}} %}{{ b }}{% raw %}{% set x = 1 %}{% endraw %}",
]


def trained(model: Any, trainer: Any, pre_tokenizer: Any) -> tk.Tokenizer:
    tokenizer = tk.Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.train_from_iterator(LINES, trainer)
    return tokenizer


def byte_level() -> dict[str, Any]:
    """It is trained across digits and contractions, so that every pre-tokenizer makes something else of a text."""
    bytes_only = tk.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = tk.trainers.BpeTrainer(
        vocab_size=400, special_tokens=SPECIAL, initial_alphabet=bytes_only.alphabet(), show_progress=False
    )
    words = tk.pre_tokenizers.Split(tk.Regex(r" *\S+\n*"), "isolated")
    tokenizer = trained(tk.models.BPE(), trainer, tk.pre_tokenizers.Sequence([words, bytes_only]))
    tokenizer.pre_tokenizer = tk.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tk.decoders.ByteLevel()
    tokenizer.add_tokens(["<tool>"])
    return json.loads(tokenizer.to_str())


def sentencepiece_model() -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES),
        model_writer=model,
        vocab_size=400,
        model_type="bpe",
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
        num_threads=1,
    )
    return model.getvalue()


def vocabulary_files() -> dict[str, tuple[str, bytes]]:
    """For each vocabulary, the name that its file has in a folder, and its content."""
    pieces = trained(
        tk.models.WordPiece(unk_token="[UNK]"),
        tk.trainers.WordPieceTrainer(
            vocab_size=200, special_tokens=["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"], show_progress=False
        ),
        tk.pre_tokenizers.BertPreTokenizer(),
    )
    unigram = trained(
        tk.models.Unigram(),
        tk.trainers.UnigramTrainer(
            vocab_size=150, special_tokens=["<pad>", "</s>", "<unk>"], unk_token="<unk>", show_progress=False
        ),
        tk.pre_tokenizers.Metaspace(),
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tokenizer.model").write_bytes(sentencepiece_model())
        marked = tf.LlamaTokenizer.from_pretrained(folder, add_bos_token=True).backend_tokenizer.to_str()
    return {
        "bytes.json": ("tokenizer.json", json.dumps(byte_level(), ensure_ascii=False).encode()),
        "marks.json": ("tokenizer.json", marked.encode()),
        "pieces.model": ("tokenizer.model", sentencepiece_model()),
        "unigram.json": ("tokenizer.json", unigram.to_str().encode()),
        "words.txt": ("vocab.txt", "\n".join(sorted(pieces.get_vocab(), key=pieces.token_to_id)).encode()),
    }


def named(name: str, **settings: Any) -> dict[str, Any]:
    return {"tokenizer_class": name} | settings


# The vocabulary, the `model_type` and tokenizer_config.json.
FOLDERS = [
    ("bytes.json", None, named("PreTrainedTokenizerFast", bos_token="<s>", add_bos_token=True)),
    ("bytes.json", None, named("PreTrainedTokenizerFast", split_special_tokens=True)),
    ("bytes.json", None, named("GPT2Tokenizer", add_prefix_space=True)),
    ("bytes.json", None, named("RobertaTokenizerFast")),
    ("bytes.json", None, named("LlamaTokenizerFast", legacy=True)),
    ("bytes.json", "qwen2", named("LlamaTokenizerFast")),
    ("bytes.json", "qwen2", {}),
    (
        "bytes.json",
        None,
        named(
            "NoSuchTokenizer",
            extra_special_tokens=["world"],
            added_tokens_decoder={
                "2": {"content": "</s>", "special": True, "rstrip": True, "normalized": False}
            },
        ),
    ),
    ("marks.json", None, named("LlamaTokenizer")),
    ("marks.json", None, named("LlamaTokenizer", legacy=True)),
    ("marks.json", None, named("LlamaTokenizer", add_prefix_space=False)),
    ("marks.json", None, named("GemmaTokenizer")),
    ("pieces.model", None, named("LlamaTokenizer")),
    ("pieces.model", None, named("LlamaTokenizer", add_bos_token=True, add_eos_token=True)),
    ("pieces.model", "phi3", named("LlamaTokenizer", add_bos_token=True)),
    ("unigram.json", None, named("T5Tokenizer", extra_ids=0)),
    ("words.txt", "bert", {}),
    ("words.txt", None, named("BertTokenizer", do_lower_case=False)),
]


def folder_case(
    files: dict[str, tuple[str, bytes]], vocabulary: str, model_type: str | None, config: dict[str, Any]
) -> dict[str, Any]:
    name, content = files[vocabulary]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content)
        Path(folder, "tokenizer_config.json").write_text(json.dumps(config))
        Path(folder, "config.json").write_text(json.dumps({"model_type": model_type} if model_type else {}))
        tokenizer = tf.AutoTokenizer.from_pretrained(folder)
    return {
        "vocabulary": vocabulary,
        "file": name,
        "model_type": model_type,
        "config": config,
        "ids": [tokenizer.encode(text) for text in TEXTS],
        "plain": tokenizer.encode(TEXTS[4], add_special_tokens=False, split_special_tokens=True),
    }


def vocabulary_keys(files: dict[str, tuple[str, bytes]]) -> dict[str, dict[str, Any]]:
    """The `tokenizer.ggml.` keys of a GGUF of each kind."""
    normal, unknown, control, user_defined, byte = 1, 2, 3, 4, 6
    pairs = json.loads(files["bytes.json"][1])["model"]
    processor = sentencepiece.SentencePieceProcessor(model_proto=files["pieces.model"][1])
    pieces = [processor.id_to_piece(n) for n in range(processor.vocab_size())]
    kinds = [unknown, control, control] + [byte] * 256 + [normal] * (len(pieces) - 259)
    words = [
        word if word[0] == "[" != word else word[2:] if word.startswith("##") else "▁" + word
        for word in files["words.txt"][1].decode().split("\n")
    ]
    unigram, scores = map(list, zip(*json.loads(files["unigram.json"][1])["model"]["vocab"]))
    return {
        "bytes.gguf": {
            "model": "gpt2",
            "pre": "gpt-2",
            "tokens": [*pairs["vocab"], "<tool>"],
            "merges": [" ".join(pair) for pair in pairs["merges"]],
            "token_type": [control] * 3 + [normal] * (len(pairs["vocab"]) - 3) + [user_defined],
            "bos_token_id": 1,
            "eos_token_id": 2,
        },
        "pieces.gguf": {
            "model": "llama",
            "tokens": pieces,
            "token_type": kinds,
            "scores": [processor.get_score(n) for n in range(len(pieces))],
        },
        "equal-scores.gguf": {
            "model": "llama",
            "tokens": pieces,
            "token_type": kinds,
            "scores": [-1000.0] * len(pieces),
        },
        "words.gguf": {
            "model": "bert",
            "tokens": words,
            "token_type": [control] * 5 + [normal] * (len(words) - 5),
            "token_type_count": 2,
            "unknown_token_id": 1,
            "bos_token_id": 2,
            "seperator_token_id": 3,
        },
        "unigram.gguf": {
            "model": "t5",
            "tokens": unigram,
            "scores": scores,
            "token_type": [control, control, unknown] + [normal] * (len(unigram) - 3),
            "add_space_prefix": True,
            "remove_extra_whitespaces": True,
            # llama-tokenize adds EOS only where it adds BOS.
            "add_bos_token": True,
            "bos_token_id": 0,
        },
    }


def write_gguf(path: Path, keys: dict[str, Any]) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    adders = {str: writer.add_string, bool: writer.add_bool, int: writer.add_uint32, list: writer.add_array}
    for key, value in keys.items():
        adders[type(value)](f"tokenizer.ggml.{key}", value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def gguf_case(program: str, name: str, keys: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(Path(folder, name), keys | changes)

        def ids(text: str, *flags: str) -> list[int]:
            command = [
                program,
                "-m",
                f"{folder}/{name}",
                "--stdin",
                "--ids",
                "--no-escape",
                "--log-disable",
                *flags,
            ]
            return json.loads(
                subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout
            )

        # Releases of llama.cpp differ in whether WordPiece drops a combining accent, which the last text has.
        texts = TEXTS[:-1] if keys["model"] == "bert" else TEXTS
        return {
            "vocabulary": name,
            "changes": changes,
            "ids": [ids(text) for text in texts],
            "plain": ids(TEXTS[4], "--no-bos", "--no-parse-special"),
        }


def main() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    files = vocabulary_files()
    for name, (_, content) in files.items():
        (OUT / name).write_bytes(content)
    keys = vocabulary_keys(files)
    for name, own in keys.items():
        write_gguf(OUT / name, own)
    pre_tokenizers = (
        "default",
        "llama-bpe",
        "qwen2",
        "smollm",
        "falcon",
        "tekken",
        "gpt-4o",
        "deepseek-v3",
        "kimi-k2",
        "superbpe",
        "afmoe",
    )
    changed: list[tuple[str, dict[str, Any]]] = [(name, {}) for name in keys] + [
        ("pieces.gguf", {"add_space_prefix": False, "add_eos_token": True})
    ]
    changed += [("bytes.gguf", {"pre": name}) for name in pre_tokenizers]
    with_bos = tf.PreTrainedTokenizerFast(tokenizer_file=str(OUT / "bytes.json"), bos_token="<s>")
    cases = {
        "folders": [folder_case(files, *folder) for folder in FOLDERS],
        "ggufs": [gguf_case(sys.argv[1], name, keys[name], changes) for name, changes in changed],
        "templates": [
            {
                "template": template,
                "text": with_bos.apply_chat_template(
                    CHATS["messages"],
                    tools=CHATS["tools"],
                    chat_template=template,
                    tokenize=False,
                    add_generation_prompt=True,
                ),
            }
            for template in TEMPLATES
        ],
    }
    sections = [f'"{name}": [\n' + ",\n".join(map(json.dumps, rows)) + "\n]" for name, rows in cases.items()]
    (OUT / "cases.json").write_text(
        f'{{"texts": {json.dumps(TEXTS)},\n"chat": {json.dumps(CHATS)},\n' + ",\n".join(sections) + "}\n"
    )


if __name__ == "__main__":
    main()
