"""Scoring, generating and tokenising."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..inputs import read_input
from ..trial import Trial
from . import examples


def pooled(hidden: Tensor, mask: Tensor) -> Tensor:
    return functional.normalize((hidden * mask[..., None]).sum(1))


class _Outputs(torch.nn.Module):
    def __init__(self, model: Any, head: str) -> None:
        super().__init__()
        self.model, self.head = model, head

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor | None = None) -> Tensor:
        targets = {} if labels is None else {"labels": labels}
        found = self.model(input_ids=input_ids, attention_mask=attention_mask, **targets)
        if self.head == "qa":
            return torch.stack([found.start_logits, found.end_logits], 1)
        return pooled(found[0], attention_mask) if self.head == "embed" else found[0]


@torch.inference_mode()
def score(trial: Trial, model: Any, tokenizer: Any) -> None:
    """Answers are left as scores, and nothing is written. As in zoo, labelled rows are tokenised beforehand."""
    case, outputs = trial.case, _Outputs(model, trial.case.head).eval()
    forward = _onnxruntime(trial, outputs) if "onnxruntime" in trial.variant else outputs
    trial.mark(0)
    rows, collator = examples.load(trial, tokenizer)
    if case.command == "eval":
        trial.marks.clear()
        trial.mark(0)
    if "sorted" in trial.variant:
        rows.sort(key=examples.tokens, reverse=True)
    for start in range(0, len(rows), case.batch_size):
        batch = collator(rows[start : start + case.batch_size]).to(model.device)
        targets = [batch.labels] if case.head == "lm" else []
        forward(batch.input_ids, batch.attention_mask, *targets).tolist()
    trial.mark(sum(map(examples.tokens, rows)))


def _onnxruntime(trial: Trial, outputs: _Outputs) -> Callable[..., Any]:
    """The graph is exported beside the input by the first run, whose time as a process is therefore high."""
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    path, names = Path(trial.path).with_name(f"{trial.precision}.onnx"), ["input_ids", "attention_mask"]
    if not path.exists():
        outputs.model.set_attn_implementation("eager")
        sample, axes = torch.ones(2, 8, dtype=torch.int64).triu(), {name: {0: "rows", 1: "tokens"} for name in names}
        torch.onnx.export(outputs, (sample, sample.clone()), path, input_names=names, dynamic_axes=axes, dynamo=False)
        if trial.precision == "int8":
            quantize_dynamic(path, path, op_types_to_quantize=["MatMul"], per_channel=True)
    session = onnxruntime.InferenceSession(path)
    return lambda *inputs: session.run(None, {name: x.numpy() for name, x in zip(names, inputs, strict=True)})[0]


def generate(trial: Trial, model: Any, tokenizer: Any) -> None:
    prompts, size, tokens = [row["prompt"] for row in read_input(Path(trial.path))], trial.case.batch_size, 0
    trial.mark(0)
    if tokenizer.chat_template:
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    for start in range(0, len(prompts), size):
        batch = tokenizer(prompts[start : start + size], padding=True, padding_side="left", return_tensors="pt")
        ids = model.generate(**batch.to(model.device), max_new_tokens=trial.case.max_length, do_sample=False)
        new = ids[:, batch.input_ids.shape[1] :]
        tokenizer.batch_decode(new, skip_special_tokens=True)
        tokens += int((new != tokenizer.pad_token_id).sum())
    trial.mark(tokens)


def tokenise(trial: Trial, tokenizer: Any) -> None:
    """In batches, as `datasets.map` calls it. `bare` goes straight to the tokenizers library."""
    trial.mark(0)
    texts, size, ids = [row["sentence"] for row in read_input(Path(trial.path))], trial.case.batch_size, []
    for batch in (texts[start : start + size] for start in range(0, len(texts), size)):
        if "bare" in trial.variant:
            ids += [encoding.ids for encoding in tokenizer.backend_tokenizer.encode_batch_fast(batch)]
        else:
            ids += tokenizer(batch, truncation=True, max_length=trial.case.max_length).input_ids
    trial.mark(sum(map(len, ids)))
