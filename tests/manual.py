"""What the manual's commands find when the tests run them: tiny stand-ins for hub models, and made-up files."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import yaml

from conversions import convert
from support import LABELS, ROWS, SIZES, TEXTS, reference, rows_for, write_rows

ROOT = Path(__file__).parents[1]
# The family and head of a stand-in -> the hub ids that it stands for.
HUB = {
    ("bert", "pretraining"): ["google-bert/bert-base-uncased", "google-bert/bert-base-cased"],
    ("bert", "embed"): ["sentence-transformers/all-MiniLM-L6-v2"],
    ("distilbert", "classify"): ["distilbert/distilbert-base-uncased-finetuned-sst-2-english"],
    ("distilbert", "qa"): ["distilbert/distilbert-base-cased-distilled-squad"],
    ("gpt2", "lm"): ["openai-community/gpt2", "openai-community/gpt2-medium", "openai-community/gpt2-xl"],
    ("llama", "lm"): ["HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"],
}


def fill_hub_cache(folder):
    revision = "0" * 40
    for (family, head), hub_ids in HUB.items():
        made = folder / f"{family}-{head}"
        # q8_0 needs rows of whole blocks.
        sizes = {"intermediate_size": 64} if family == "llama" else {}
        reference(family, head, made, max_position_embeddings=128, **sizes)
        for hub_id in hub_ids:
            repository = folder / f"models--{hub_id.replace('/', '--')}"
            shutil.copytree(made, repository / "snapshots" / revision)
            (repository / "refs").mkdir()
            (repository / "refs/main").write_text(revision)


def table(path):
    separator = "\t" if path.suffix == ".tsv" else ","
    lines = [("text", "label"), *((f'"{row["text"]}"', row["label"]) for row in ROWS)]
    path.write_text("".join(separator.join(line) + "\n" for line in lines))


def conll(path):
    sentences = (zip(row["tokens"], row["tags"], strict=True) for row in rows_for("tag"))
    path.write_text("\n".join("".join(f"{word} {tag}\n" for word, tag in sentence) for sentence in sentences))


def mnli(path):
    names = dict(zip(LABELS, ["entailment", "neutral", "contradiction"], strict=True))
    write_rows([{"premise": row["text"], "hypothesis": "Good", "label": names[row["label"]]} for row in ROWS], path)


def token_files(path):
    path.mkdir(exist_ok=True)
    with h5py.File(path / "0.h5", "w") as file:
        file["data"] = np.arange(260, dtype=np.int32)


def cerebras_run(path):
    """A checkpoint, the params that it was trained with, and their data."""
    convert("gpt2", "cerebras", "--to", "cerebras")
    shutil.copy("cerebras/checkpoint.mdl", path)
    token_files(Path("tokens"))
    params = yaml.safe_load(Path("cerebras/params.yaml").read_text()) | {
        "optimizer": {"optimizer_type": "AdamW", "learning_rate": 1e-3},
        "train_input": {"data_processor": "GptHDF5MapDataProcessor", "data_dir": "tokens", "batch_size": 2},
        "runconfig": {"max_steps": 2},
    }
    Path("params.yaml").write_text(yaml.safe_dump(params))


# A page gets those that it names.
FILES = {
    **dict.fromkeys(["train.tsv", "dev.tsv", "test.tsv", "new.csv"], table),
    **dict.fromkeys(["mnli/train.jsonl", "mnli/dev_matched.jsonl"], mnli),
    **dict.fromkeys(["corpus.txt", "prompts.txt"], lambda path: path.write_text("\n".join(TEXTS * 2))),
    "train.conll": conll,
    "chats.jsonl": lambda path: write_rows(rows_for("sft"), path),
    "questions.jsonl": lambda path: write_rows(rows_for("qa"), path),
    "val_msl512": token_files,
    "checkpoint_5000.mdl": cerebras_run,
    "popart.onnx": lambda path: convert("bert-base-uncased", path, "--to", "popart"),
    "popart.json": lambda path: path.write_text(json.dumps({"attention_heads": SIZES["num_attention_heads"]})),
    "examples": lambda path: path.symlink_to(ROOT / "examples"),
}
