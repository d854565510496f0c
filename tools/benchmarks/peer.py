"""One run of transformers, as its guides set it up: dynamic padding, fused AdamW, dropout on.

Its arguments are a case and the run's settings, as JSON. It writes result.json as zoo does.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers as hf

from .cases import RECOMPUTE, Case

_MNLI_LABELS = ["entailment", "neutral", "contradiction"]
_CLASSES = {"classify": "AutoModelForSequenceClassification", "mlm": "AutoModelForMaskedLM"}


def _rows(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def _examples(case: Case, path: Path, tokenizer: Any) -> tuple[list[dict[str, Any]], Any]:
    """The tokenised rows, and their collator."""
    if case.head in ("lm", "mlm"):
        ids = tokenizer(path.read_text(encoding="utf-8"), add_special_tokens=False)["input_ids"]
        first, last = ([tokenizer.cls_token_id], [tokenizer.sep_token_id]) if case.head == "mlm" else ([], [])
        room = case.max_length - len(first + last)
        windows = [{"input_ids": first + ids[start : start + room] + last} for start in range(0, len(ids), room)]
        return windows, hf.DataCollatorForLanguageModeling(tokenizer, mlm=case.head == "mlm")

    rows = _rows(path)
    if case.head == "sft":
        return [_reply(row, tokenizer, case.max_length) for row in rows], hf.DataCollatorForSeq2Seq(tokenizer)
    if "premise" in rows[0]:
        texts = [f"{row['hypothesis']}<|sep|>{row['premise']}<|cls|>" for row in rows]
        labels = [_MNLI_LABELS.index(row["label"]) for row in rows]
    else:
        texts, labels = [row["sentence"] for row in rows], [int(row["label"]) for row in rows]
    encoded = tokenizer(texts, truncation=True, max_length=case.max_length)["input_ids"]
    examples = [{"input_ids": ids, "labels": label} for ids, label in zip(encoded, labels, strict=True)]
    return examples, hf.DataCollatorWithPadding(tokenizer)


def _reply(row: dict[str, Any], tokenizer: Any, width: int) -> dict[str, Any]:
    """Cut as zoo cuts, so that both sides learn the same tokens."""
    question = [{"role": "user", "content": "\n\n".join(filter(None, [row["instruction"], row["context"]]))}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True)["input_ids"]
    ids = tokenizer.apply_chat_template([*question, {"role": "assistant", "content": row["response"]}])["input_ids"][
        :-1
    ]
    skip = max(0, min(len(ids) - width, len(prompt) - width // 2))
    labels = [-100] * len(prompt) + ids[len(prompt) :]
    return {"input_ids": ids[skip : skip + width], "labels": labels[skip : skip + width]}


def _train(case: Case, path: Path, out: Path, model: Any, tokenizer: Any, bf16: bool) -> tuple[int, float]:
    examples, collator = _examples(case, path, tokenizer)
    arguments = hf.TrainingArguments(
        str(out),
        per_device_train_batch_size=case.batch_size,
        num_train_epochs=1,
        learning_rate=3e-5,
        weight_decay=0.01,
        optim="adamw_torch_fused",
        bf16=bf16,
        gradient_checkpointing=RECOMPUTE in case.overrides,
        use_cpu=model.device.type == "cpu",
        save_strategy="no",
        report_to="none",
    )
    trainer = hf.Trainer(model, arguments, collator, examples, processing_class=tokenizer)
    seconds = trainer.train().metrics["train_runtime"]
    trainer.save_model()
    return sum(len(example["input_ids"]) for example in examples), seconds


@torch.inference_mode()
def _score(case: Case, path: Path, out: Path, model: Any, tokenizer: Any) -> tuple[int, float]:
    examples, collator = _examples(case, path, tokenizer)
    started, logits = time.perf_counter(), []
    for start in range(0, len(examples), case.batch_size):
        logits += model(**collator(examples[start : start + case.batch_size]).to(model.device)).logits.tolist()
    (out / "predictions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in logits))
    return sum(len(example["input_ids"]) for example in examples), time.perf_counter() - started


def _generate(case: Case, path: Path, model: Any, tokenizer: Any) -> tuple[int, float]:
    started = time.perf_counter()
    chats = [[{"role": "user", "content": row["instruction"]}] for row in _rows(path)]
    tokenizer.padding_side = "left"
    batch = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    new = model.generate(**batch.to(model.device), max_new_tokens=case.steps, do_sample=False)[
        :, batch["input_ids"].shape[1] :
    ]
    texts = tokenizer.batch_decode(new, skip_special_tokens=True)
    return sum(len(tokenizer.encode(text)) for text in texts), time.perf_counter() - started


def main(case: Case, path: str, out: str, precision: str, device: str) -> None:
    tokenizer = hf.AutoTokenizer.from_pretrained(case.checkpoint)
    # Training keeps fp32 weights under autocast. Inference is fastest with the weights themselves in bf16.
    dtype = torch.bfloat16 if precision == "bf16" and case.command != "train" else torch.float32
    mnli = "mnli" in case.source
    loader = getattr(hf, _CLASSES.get(case.head, "AutoModelForCausalLM"))
    model = loader.from_pretrained(case.checkpoint, dtype=dtype, **({"num_labels": 3} if mnli else {}))
    if mnli:
        tokenizer.add_special_tokens({"pad_token": "<|pad|>", "sep_token": "<|sep|>", "cls_token": "<|cls|>"})
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        model.config.pad_token_id = tokenizer.pad_token_id
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    for rank in (int(key.removeprefix("lora.r=")) for key in case.overrides if key.startswith("lora.r=")):
        from peft import LoraConfig, get_peft_model

        model = get_peft_model(
            model, LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=rank, target_modules="all-linear")
        )
    model.to(device)

    Path(out).mkdir()
    if case.command == "train":
        tokens, seconds = _train(case, Path(path), Path(out), model, tokenizer, precision == "bf16")
    elif case.command == "generate":
        tokens, seconds = _generate(case, Path(path), model, tokenizer)
    else:
        tokens, seconds = _score(case, Path(path), Path(out), model, tokenizer)
    memory = torch.cuda.max_memory_allocated() if device == "cuda" else None
    Path(out, "result.json").write_text(json.dumps({"tokens": tokens, "seconds": seconds, "peak_memory_bytes": memory}))


if __name__ == "__main__":
    main(Case(**json.loads(sys.argv[1])), **json.loads(sys.argv[2]))
