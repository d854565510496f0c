"""Helpers for all tests. transformers is the reference, always with every weight randomised."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors.torch import load_file
from torch.nn import functional

from zoo.checkpoint import LazyTensor
from zoo.config.compose import compose
from zoo.data import Tokenizer
from zoo.registry import Registry
from zoo.run.evaluate import evaluate, run_all
from zoo.run.prepare import prepare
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
_ENCODER = {"intermediate_size": 48, "pad_token_id": 0}
_DECODER = {"intermediate_size": 48, "num_key_value_heads": 2, "bos_token_id": 0, "eos_token_id": 0}
# Model type -> whether it is a decoder, and what its tiny reference needs beyond SIZES.
FAMILIES = {
    "bert": (False, _ENCODER),
    "roberta": (False, _ENCODER),
    "xlm-roberta": (False, _ENCODER),
    "distilbert": (False, {"hidden_dim": 48}),
    "modernbert": (
        False,
        _ENCODER
        | {"local_attention": 8, "classifier_pooling": "mean"}
        | dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 2),
    ),
    "gpt2": (True, {"bos_token_id": 0, "eos_token_id": 0}),
    "llama": (True, _DECODER),
    "mistral": (True, _DECODER | {"sliding_window": 5}),
    "qwen2": (
        True,
        _DECODER
        | {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1, "tie_word_embeddings": True},
    ),
    "qwen3": (True, _DECODER | {"head_dim": 12}),
}
LABELS = ["bad", "fair", "good"]
TAGS = ["B-x", "I-x", "O"]
# Head -> the class of its reference, and that one's settings.
HEADS = {
    "classify": ("AutoModelForSequenceClassification", {"id2label": dict(enumerate(LABELS))}),
    "multilabel": (
        "AutoModelForSequenceClassification",
        {"id2label": dict(enumerate(LABELS)), "problem_type": "multi_label_classification"},
    ),
    "regress": ("AutoModelForSequenceClassification", {"num_labels": 1}),
    "tag": ("AutoModelForTokenClassification", {"id2label": dict(enumerate(TAGS))}),
    "qa": ("AutoModelForQuestionAnswering", {}),
    "mlm": ("AutoModelForMaskedLM", {}),
    "nsp": ("AutoModelForNextSentencePrediction", {}),
    "pretraining": ("AutoModelForPreTraining", {}),
    "lm": ("AutoModelForCausalLM", {}),
    "sft": ("AutoModelForCausalLM", {}),
    "embed": ("AutoModel", {}),
}
TEXTS = ["a", "so so", "A fine film. Long, and of great beauty", "dull", "not my cup of tea", "wow!", "It drags. On"]
ROWS = [{"text": text, "label": LABELS[index % 3]} for index, text in enumerate(TEXTS)]


def rows_for(head):
    def row(index, text):
        words = text.split()
        return {
            "multilabel": {"text": text, "labels": LABELS[index % 4 :]},
            "regress": {"text": text, "label": index / 4 - 1},
            "tag": {"tokens": words, "tags": [TAGS[(index + n) % 3] for n in range(len(words))]},
            "qa": {"question": "Last?", "context": text, "answers": [words[-1]] if index % 3 else []},
            "sft": {"prompt": text, "response": words[-1]},
            "embed": {"text": text, "text_pair": text.upper()[1:] + "."},
        }.get(head, ROWS[index])

    return [row(index, text) for index, text in enumerate(TEXTS)]


def config(*overrides):
    return compose(["backend=cpu", "precision=fp32", "out=out", *map(str, overrides)], REGISTRY)


def job(*overrides, trains=True):
    return prepare(config(*overrides), REGISTRY, trains=trains)


def examples(job):
    """A job's training examples, or else those for evaluation."""
    return job.inputs.dataset("train" if job.trains else "eval")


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


def reference(family, head="classify", folder="reference", std=0.25, **settings):
    """A tiny transformers model in evaluation mode, saved to `folder` with a byte tokenizer."""
    causal, extra = FAMILIES[family]
    auto_class, head_settings = HEADS[head]
    hf_config = transformers.AutoConfig.for_model(family, **SIZES | extra | head_settings | settings)
    model = getattr(transformers, auto_class).from_config(hf_config, attn_implementation="eager")
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        is_gain = parameter.ndim == 1 and name.endswith("weight")
        parameter.data.normal_(float(is_gain), std, generator=generator)
    model.save_pretrained(folder)
    for name, text in Tokenizer.of_bytes(causal=causal).files().items():
        Path(folder, name).write_text(text)
    return model.eval()


def inputs(example):
    """One example as transformers takes it: alone, so that no padding is involved."""
    values = {"input_ids": example.ids, "token_type_ids": example.segments}
    return {name: torch.tensor(value, dtype=torch.long)[None] for name, value in values.items() if value is not None}


def reference_loss(model, head, batches):
    """Each term's mean over all targets, from transformers' own loss on each row alone."""
    terms = {}
    vectors = []
    for batch in batches:
        tokens, targets = batch.tokens, batch.targets
        wanted = torch.arange(len(tokens.ids)) if tokens.wanted is None else torch.tensor(tokens.wanted)
        labels = torch.full_like(tokens.ids, -100)
        if head == "tag":
            labels[wanted] = targets["tags"]
        elif head in ("lm", "sft"):
            labels[wanted[targets.get("sources", slice(None))] + 1] = targets["next"]
        elif head in ("mlm", "pretraining"):
            labels[wanted[targets["masked"]]] = targets["ids"]

        for row, (start, last) in enumerate(zip(tokens.starts, tokens.lasts, strict=True)):
            span = slice(start, last + 1)
            arguments = {"input_ids": tokens.ids[None, span]}
            if hasattr(model.config, "type_vocab_size"):
                arguments["token_type_ids"] = tokens.segments[None, span]
            count = int((labels[span] >= 0).sum())
            if head == "embed":
                states = model(**arguments).last_hidden_state[0]
                vectors.append(states[-1] if FAMILIES[model.config.model_type][0] else states.mean(0))
            elif head == "qa":
                first, end = targets["spans"][row, :, None]
                terms.setdefault(head, []).append(
                    (model(**arguments, start_positions=first, end_positions=end).loss, 1)
                )
            elif head == "pretraining":
                output = model(**arguments)
                terms.setdefault("mlm", []).append(
                    (functional.cross_entropy(output.prediction_logits[0], labels[span]), count)
                )
                terms.setdefault("nsp", []).append(
                    (functional.cross_entropy(output.seq_relationship_logits[0], targets["unrelated"][row]), 1)
                )
            elif head in ("classify", "multilabel", "regress", "nsp"):
                own = targets["unrelated" if head == "nsp" else "labels"][None, row]
                terms.setdefault(head, []).append((model(**arguments, labels=own).loss, 1))
            elif count:
                terms.setdefault(head, []).append((model(**arguments, labels=labels[None, span]).loss, count))
    if vectors:
        texts, partners = torch.stack(vectors[::2]), torch.stack(vectors[1::2])
        scores = 20 * functional.cosine_similarity(texts[:, None], partners[None], dim=2)
        return functional.cross_entropy(scores, torch.arange(len(scores)))
    return sum(sum(loss * n for loss, n in parts) / sum(n for _, n in parts) for parts in terms.values())


def batches(job, rows=None, step=1):
    return [batch for _, batch in job.batches(rows or examples(job), step)]


def gradients(job, rows=None, step=1):
    """The loss, the gradient norm, and the gradients under their stored names."""
    gradient = job.executor.backward(batches(job, rows, step), step)
    weights = {name: weight for name, weight in job.executor.weights.items() if weight.touched}
    grads = {name: LazyTensor.of(weight.read("grad").float().cpu().numpy()) for name, weight in weights.items()}
    stored = {name: torch.tensor(np.array(grad.read())) for name, grad in job.keys.store(grads).items()}
    return sum(gradient.terms.values()), gradient.norm, stored


def weights(folder="out/model"):
    return load_file(Path(folder, "model.safetensors"))


def reference_gradients(model):
    """Under stored names. A bare backbone's lack the prefix, and a tied table is stored as the embedding."""
    prefix = f"{model.base_model_prefix}." if model.base_model is model else ""
    names = {parameter: name for name, parameter in model.named_parameters()}
    names |= {p: name for name, p in model.named_parameters(remove_duplicate=False) if "word_embeddings" in name}
    return {prefix + name: parameter.grad for parameter, name in names.items() if parameter.grad is not None}


def logits(job):
    return torch.tensor(np.array(run_all(job, examples(job))[1]))


def assert_close(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)
