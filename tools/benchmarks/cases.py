"""The jobs, and the rows that both sides get."""

import csv
import json
import random
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

RECOMPUTE = "execution.recompute=true"


@dataclass(frozen=True)
class Case:
    # A zoo command, and the head that it runs.
    command: str
    head: str
    checkpoint: str
    # Under the data folder.
    source: str
    batch_size: int
    max_length: int
    # Batches in a run, before `--scale`. For `generate`, new tokens.
    steps: int
    overrides: tuple[str, ...] = ()
    precisions: tuple[str, ...] = ("bf16", "fp32")

    def for_peer(self) -> "Case":
        """With only the overrides that the peer follows: an adapter's rank, and recomputation."""
        followed = [key for key in self.overrides if key.startswith("lora.r=")]
        followed += [RECOMPUTE] if {RECOMPUTE, "execution=phased"} & {*self.overrides} else []
        return replace(self, command=self.command.replace("predict", "eval"), overrides=tuple(followed))


_BERT, _GPT2 = "google-bert/bert-base-uncased", "openai-community/gpt2"
_SMOL, _SST2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_MX8 = "compression.format=mx8-e4m3", "compression.param_filter='*_proj.weight'"
_MEDIUM = Case("train", "lm", f"{_GPT2}-medium", "wikitext2/wiki.test.raw", 16, 256, 3, precisions=("bf16",))
CASES = {
    "bert-sst2": Case("train", "classify", _BERT, "sst2/train.tsv", 32, 128, 40),
    "gpt2-mnli": Case("train", "classify", _GPT2, "mnli/train.jsonl", 32, 128, 20, ("recipe=gpt2-mnli",)),
    "gpt2-lm": Case("train", "lm", _GPT2, "wikitext2/wiki.test.raw", 4, 512, 8),
    "bert-mlm": Case("train", "mlm", _BERT, "wikitext2/wiki.test.raw", 16, 128, 8),
    "smollm2-sft": Case("train", "sft", _SMOL, "dolly/dolly_1k.jsonl", 8, 512, 8),
    "smollm2-lora": Case("train", "sft", _SMOL, "dolly/dolly_1k.jsonl", 8, 512, 20, ("lora.r=16",), ("bf16",)),
    "smollm2-lora-mx8": Case(
        "train", "sft", _SMOL, "dolly/dolly_1k.jsonl", 8, 512, 20, ("lora.r=16", *_MX8), ("bf16",)
    ),
    "gpt2-medium-recompute": replace(_MEDIUM, overrides=(RECOMPUTE,)),
    "gpt2-medium-phased": replace(_MEDIUM, overrides=("execution=phased", "execution.store=disk")),
    "distilbert-eval": Case("eval", "classify", _SST2, "sst2/dev.tsv", 32, 128, 56),
    "distilbert-predict": Case("predict", "classify", _SST2, "sst2/dev.tsv", 32, 128, 56),
    "smollm2-generate": Case("generate", "lm", _SMOL, "dolly/dolly_1k.jsonl", 1, 512, 512),
    "smollm2-generate-8": Case("generate", "lm", _SMOL, "dolly/dolly_1k.jsonl", 8, 512, 256),
}


def write_input(case: Case, data: Path, model: Path, folder: Path) -> Path:
    """A seeded random sample that fills `case.steps` batches. Plain text is taken from its start."""
    path, count = data / case.source, case.batch_size * (1 if case.command == "generate" else case.steps)
    text = path.read_text(encoding="utf-8")
    if case.head in ("lm", "mlm") and case.command == "train":
        tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
        tokens = count * (case.max_length - tokenizer.num_special_tokens_to_add(False))
        end = tokenizer.encode(text[: 10 * tokens], add_special_tokens=False).offsets[tokens - 1][1]
        (folder / "input.txt").write_text(text[:end], encoding="utf-8")
        return folder / "input.txt"

    rows: list[Any]
    if path.suffix == ".tsv":
        rows = list(csv.DictReader(text.splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE))
    else:
        rows = [json.loads(line) for line in text.split("\n") if line]
    random.Random(0).shuffle(rows)
    sample = [rows[index % len(rows)] for index in range(count)]
    (folder / "input.jsonl").write_text("".join(json.dumps(row) + "\n" for row in sample), encoding="utf-8")
    return folder / "input.jsonl"
