"""A job's file as transformers' tokenised rows, and the collator for them."""

from functools import partial
from pathlib import Path
from typing import Any

import transformers as hf

from ..cases import TEXT, Case
from ..inputs import Row, read_input
from ..trial import Trial

LABELLED = ("classify", "multilabel", "regress", "tag")
_IGNORED = -100


def labels(trial: Trial) -> list[Any]:
    if trial.case.head == "regress":
        return ["value"]
    cells = [row.get("tags") or row["label"] for row in read_input(Path(trial.path))]
    return sorted({label for cell in cells for label in (cell if isinstance(cell, list) else [cell])})


def load(trial: Trial, tokenizer: Any) -> tuple[list[Row], Any]:
    case, path = trial.case, Path(trial.path)
    if case.source == TEXT:
        return _windows(case, path.read_text(encoding="utf-8"), tokenizer)
    rows, padded = read_input(path), hf.DataCollatorWithPadding(tokenizer)
    if case.head == "sft":
        flat = "padding-free" in trial.variant
        collator = hf.DataCollatorWithFlattening() if flat else hf.DataCollatorForSeq2Seq(tokenizer)
        return [_reply(row, tokenizer, case.max_length) for row in rows], collator
    if case.head == "tag":
        examples = [_tagged(row, tokenizer, names) for names in [labels(trial)] for row in rows]
        return examples, hf.DataCollatorForTokenClassification(tokenizer)
    if case.head == "qa":
        return _spans(case, rows, tokenizer), padded

    def encoded(texts: list[str]) -> list[Row]:
        return [{"input_ids": ids} for ids in tokenizer(texts, truncation=True, max_length=case.max_length).input_ids]

    if case.head == "embed" and case.command == "train":
        pairs = zip(encoded([row["text"] for row in rows]), encoded([row["text_pair"] for row in rows]), strict=True)
        return [text | {"partner": partner} for text, partner in pairs], partial(_with_partners, padded)
    examples = encoded([_text(row) for row in rows])
    if case.command == "predict":
        return examples, padded
    names = labels(trial)
    return [
        own | {"labels": _target(case, row["label"], names)} for own, row in zip(examples, rows, strict=True)
    ], padded


def tokens(example: Row) -> int:
    return len(example["input_ids"]) + (tokens(example["partner"]) if "partner" in example else 0)


def _text(row: Row) -> str:
    return (
        f"{row['hypothesis']}<|sep|>{row['premise']}<|cls|>" if "premise" in row else row.get("sentence") or row["text"]
    )


def _target(case: Case, label: Any, names: list[Any]) -> Any:
    if case.head == "multilabel":
        return [float(name in label) for name in names]
    return float(label) if case.head == "regress" else names.index(label)


def _with_partners(padded: Any, examples: list[Row]) -> Row:
    texts = [{"input_ids": example["input_ids"]} for example in examples]
    return {"texts": dict(padded(texts)), "partners": dict(padded([example["partner"] for example in examples]))}


def _windows(case: Case, text: str, tokenizer: Any) -> tuple[list[Row], Any]:
    """Whether a window's halves count as a pair that follows does not change the work, so every other one does."""
    ids = tokenizer(text, add_special_tokens=False).input_ids
    first, last = ([], []) if case.head == "lm" else ([tokenizer.cls_token_id], [tokenizer.sep_token_id])
    room = case.max_length - len(first + last)
    windows: list[Row] = [{"input_ids": first + ids[at : at + room] + last} for at in range(0, len(ids), room)]
    if key := {"nsp": "labels", "pretraining": "next_sentence_label"}.get(case.head):
        windows = [window | {key: number % 2} for number, window in enumerate(windows)]
    if case.head == "nsp":
        return windows, hf.DataCollatorWithPadding(tokenizer)
    return windows, hf.DataCollatorForLanguageModeling(tokenizer, mlm=case.head != "lm")


def _tagged(row: Row, tokenizer: Any, names: list[str]) -> Row:
    encoding = tokenizer(row["tokens"], is_split_into_words=True)
    words = encoding.word_ids()
    firsts = (None if word == before else word for word, before in zip(words, [None, *words], strict=False))
    tags = [_IGNORED if word is None else names.index(row["tags"][word]) for word in firsts]
    return {"input_ids": encoding.input_ids, "labels": tags}


def _spans(case: Case, rows: list[Row], tokenizer: Any) -> list[Row]:
    questions, contexts = ([row[key] for row in rows] for key in ("question", "context"))
    cutting = {"truncation": "only_second", "max_length": case.max_length, "stride": 128}
    encoded = tokenizer(questions, contexts, return_overflowing_tokens=True, **cutting)
    examples = [{"input_ids": ids} for ids in encoded.input_ids]
    for number, row in enumerate(encoded.overflow_to_sample_mapping) if case.command == "train" else ():
        answer = rows[row]["answers"][0]
        ends = answer["answer_start"], answer["answer_start"] + len(answer["text"]) - 1
        start, end = (encoded.char_to_token(number, character, 1) or 0 for character in ends)
        examples[number] |= {"start_positions": start, "end_positions": end}
    return examples


def _reply(row: Row, tokenizer: Any, width: int) -> Row:
    """Cut as zoo cuts, so that both sides learn the same tokens."""
    question = [{"role": "user", "content": "\n\n".join(filter(None, [row["instruction"], row["context"]]))}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True).input_ids
    ids = tokenizer.apply_chat_template([*question, {"role": "assistant", "content": row["response"]}]).input_ids[:-1]
    skip = max(0, min(len(ids) - width, len(prompt) - width // 2))
    targets = [_IGNORED] * len(prompt) + ids[len(prompt) :]
    return {"input_ids": ids[skip : skip + width], "labels": targets[skip : skip + width]}
