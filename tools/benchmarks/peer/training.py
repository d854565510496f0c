"""`Trainer`, with dynamic padding, fused AdamW and dropout."""

import random
from itertools import accumulate
from typing import Any

import torch
import transformers as hf
from torch.nn import functional

from ..trial import Trial
from . import examples
from .inference import pooled


class _Contrastive(torch.nn.Module):
    """The loss that sentence-transformers calls MultipleNegativesRankingLoss."""

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, texts: Any, partners: Any) -> dict[str, torch.Tensor]:
        first, second = (pooled(self.encoder(**side)[0], side["attention_mask"]) for side in (texts, partners))
        return {"loss": functional.cross_entropy(20 * first @ second.T, torch.arange(len(first), device=first.device))}


def train(trial: Trial, model: Any, tokenizer: Any) -> None:
    case, size = trial.case, trial.case.batch_size
    rows, collator = examples.load(trial, tokenizer)
    rows = rows[: size * case.steps]
    if "grouped" in trial.variant:
        # Trainer's own grouping sorts 50 batches at a time, but far fewer in a run this short.
        rows.sort(key=examples.tokens)
    batches = [rows[start : start + size] for start in range(0, len(rows), size)]
    random.Random(0).shuffle(batches)
    done = list(accumulate((sum(map(examples.tokens, batch)) for batch in batches), initial=0))

    class Marks(hf.TrainerCallback):  # type: ignore[misc]
        def on_train_begin(self, _arguments: object, state: Any, *_: object, **__: object) -> None:
            if trial.device == "cuda":
                torch.cuda.synchronize()
            trial.mark(done[state.global_step])

        on_step_end = on_train_begin

    if "compiled" in trial.variant:
        # Otherwise the second length would be compiled for afresh.
        torch._dynamo.config.assume_static_by_default = not case.is_padded
    arguments = hf.TrainingArguments(
        trial.out,
        per_device_train_batch_size=size,
        train_sampling_strategy="sequential",
        num_train_epochs=1,
        learning_rate=3e-5,
        weight_decay=0.01,
        optim="adamw_torch_fused",
        bf16=trial.precision == "bf16",
        gradient_checkpointing=case.recomputes,
        torch_compile="compiled" in trial.variant,
        remove_unused_columns=False,
        use_cpu=trial.device == "cpu",
        save_strategy="no",
        report_to="none",
    )
    model, ordered = _Contrastive(model) if case.head == "embed" else model, [row for own in batches for row in own]
    trainer = hf.Trainer(model, arguments, collator, ordered, processing_class=tokenizer, callbacks=[Marks()])
    trainer.train()
    trainer.save_model()
