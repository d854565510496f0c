"""The file that every contender of a job gets."""

import csv
import json
import random
import re
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from .cases import TEXT, Case

Row = dict[str, Any]


def write_input(case: Case, data: Path, model: Path, folder: Path) -> Path:
    """A seeded random sample that fills `case.steps` batches. Plain text is taken from its start."""
    path, count = data / case.source, case.batch_size * case.steps
    text = path.read_text(encoding="utf-8")
    if case.source == TEXT:
        tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
        tokenizer.no_truncation()
        tokens = count * max(1, case.max_length - tokenizer.num_special_tokens_to_add(False))
        # zoo draws its own sentence pairs, which do not fill their rows.
        tokens *= 2 if case.head in ("nsp", "pretraining") else 1
        end = tokenizer.encode(text[: 10 * tokens], add_special_tokens=False).offsets[tokens - 1][1]
        (folder / "input.txt").write_text(text[:end], encoding="utf-8")
        return folder / "input.txt"

    rows = _rows(text, path.suffix)
    random.Random(0).shuffle(rows)
    sample = [_for_head(rows[index % len(rows)], case) for index in range(count)]
    (folder / "input.jsonl").write_text("".join(json.dumps(row) + "\n" for row in sample), encoding="utf-8")
    return folder / "input.jsonl"


def read_input(path: Path) -> list[Row]:
    return _rows(path.read_text(encoding="utf-8"), ".jsonl")


def _rows(text: str, suffix: str) -> list[Row]:
    if suffix == ".tsv":
        return list(csv.DictReader(text.splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE))
    if suffix == ".conll":
        sentences = (map(str.split, lines.splitlines()) for lines in re.split(r"\n\s*\n", text.strip()))
        return [dict(zip(("tokens", "tags"), zip(*words, strict=True), strict=True)) for words in sentences]
    if suffix == ".json":
        paragraphs = (paragraph for article in json.loads(text)["data"] for paragraph in article["paragraphs"])
        return [question | {"context": own["context"]} for own in paragraphs for question in own["qas"]]
    return [json.loads(line) for line in text.split("\n") if line]


def _for_head(row: Row, case: Case) -> Row:
    if case.command == "generate":
        return {"prompt": row["instruction"]}
    if case.head == "embed":
        return {"text": row["premise"]} | ({"text_pair": row["hypothesis"]} if case.command == "train" else {})
    if case.head == "multilabel":
        return {"sentence": row["premise"], "label": [row["label"], *["question"] * ("?" in row["premise"])]}
    return row
