"""Helpers for all tests. transformers is the reference, always with every weight randomised."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
import transformers

from zoo.checkpoint import LazyTensor
from zoo.config.compose import compose
from zoo.data import Tokenizer
from zoo.registry import Registry
from zoo.run.evaluate import evaluate
from zoo.run.job import prepare
from zoo.run.train import train

transformers.logging.disable_progress_bar()

REGISTRY = Registry.discover()
SIZES = {
    "vocab_size": 270,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 300,
}
# Model type -> whether it is a decoder, and what its tiny reference needs beyond SIZES.
FAMILIES = {
    "bert": (False, {"intermediate_size": 48}),
    "gpt2": (True, {"bos_token_id": 0, "eos_token_id": 0}),
}
AUTO_CLASSES = {"classify": "AutoModelForSequenceClassification", "lm": "AutoModelForCausalLM"}
LABELS = ["bad", "fair", "good"]
TEXTS = [
    "a",
    "so so",
    "a fine, long and winding film of great beauty",
    "dull",
    "not my cup of tea",
    "wow!",
    "it drags on",
]
ROWS = [{"text": text, "label": LABELS[index % 3]} for index, text in enumerate(TEXTS)]


def config(*overrides):
    return compose(["backend=cpu", "precision=fp32", "out=out", *map(str, overrides)], REGISTRY)


def job(*overrides, trains=True):
    return prepare(config(*overrides), REGISTRY, trains=trains)


def run_train(*overrides):
    return train(config(*overrides), REGISTRY)


def run_eval(*overrides):
    return evaluate(config("out=evaluated", *overrides), REGISTRY)


def command(*arguments, code="from zoo.cli import main; raise SystemExit(main())", **options):
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, **options)


def write_rows(rows=ROWS, name="rows.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def read_rows(name="out/metrics.jsonl"):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def edit_json(name, **changes):
    Path(name).write_text(json.dumps(json.loads(Path(name).read_text()) | changes))


def reference(family, head="classify", folder="reference", **settings):
    """A tiny transformers model in evaluation mode, saved to `folder` with a byte tokenizer."""
    causal, extra = FAMILIES[family]
    if head == "classify":
        settings.setdefault("id2label", dict(enumerate(LABELS)))
    hf_config = transformers.AutoConfig.for_model(family, **SIZES | extra | settings)
    model = getattr(transformers, AUTO_CLASSES.get(head, head)).from_config(hf_config, attn_implementation="eager")
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        is_gain = parameter.ndim == 1 and name.endswith("weight")
        parameter.data.normal_(float(is_gain), 0.25, generator=generator)
    model.save_pretrained(folder)
    for name, text in Tokenizer.of_bytes(causal=causal).files().items():
        Path(folder, name).write_text(text)
    return model.eval()


def inputs(example):
    """One example as transformers takes it: alone, so that no padding is involved."""
    values = {"input_ids": example.ids, "token_type_ids": example.segments}
    return {name: torch.tensor(value, dtype=torch.long)[None] for name, value in values.items() if value is not None}


def reference_loss(model, head, examples):
    """The mean over all targets, from transformers' own loss on each row."""
    total = count = 0
    for example in examples:
        arguments = inputs(example)
        labels, targets = (
            (arguments["input_ids"], len(example.ids) - 1) if head == "lm" else (torch.tensor([example.target]), 1)
        )
        total, count = total + model(**arguments, labels=labels).loss * targets, count + targets
    return total / count


def batches(job, examples=None):
    return [batch for _, batch in job.batches(examples or job.examples["train"], 1)]


def gradients(job, examples=None, step=1):
    """The loss, the gradient norm, and the gradients under their stored names."""
    executor = job.executor()
    terms, norm = executor.backward(batches(job, examples), step)
    grads = {
        name: LazyTensor.of(weight.take_grad().cpu().numpy())
        for name, weight in executor.weights.items()
        if weight.grad is not None
    }
    stored = job.architecture.keys().store(grads)
    return sum(terms.values()), norm, {name: torch.tensor(np.array(grad.read())) for name, grad in stored.items()}


def logits(job, split="eval"):
    executor, rows = job.executor(), {}
    for positions, batch in job.batches(job.examples[split], "eval"):
        rows.update(zip(positions, executor.evaluate(batch).rows, strict=True))
    return torch.stack([rows[index] for index in sorted(rows)]).cpu()


def assert_close(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)
