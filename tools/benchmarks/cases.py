"""The jobs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    # A zoo command or `tokenise`, and the head that it runs.
    command: str
    head: str
    checkpoint: str
    # Under the data folder.
    source: str
    batch_size: int
    max_length: int
    # Batches in a run, before `--scale`. For `generate`, `max_length` counts new tokens.
    steps: int
    overrides: tuple[str, ...] = ()
    precisions: tuple[str, ...] = ("bf16",)

    @property
    def lora_rank(self) -> int | None:
        return next((int(key.removeprefix("lora.r=")) for key in self.overrides if key.startswith("lora.r=")), None)

    @property
    def recomputes(self) -> bool:
        return bool({"execution.recompute=true", "execution=phased"} & {*self.overrides})

    @property
    def is_padded(self) -> bool:
        """Whether its rows differ in length. Plain text is cut into equal windows."""
        return self.source != TEXT

    @property
    def row_by_row(self) -> bool:
        """Whether each row is answered before the next is known, as in a server."""
        return self.command == "predict" and self.batch_size == 1


TEXT, SST2, MNLI = "wikitext2/wiki.test.raw", "sst2/train.tsv", "mnli/train.jsonl"
SST2_DEV, WNUT, SQUAD, DOLLY = "sst2/dev.tsv", "wnut17/wnut17train.conll", "squad/dev-v1.1.json", "dolly/dolly_1k.jsonl"

_BERT, _DISTILBERT = "google-bert/bert-base-uncased", "distilbert/distilbert-base-uncased"
_GPT2, _SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_SENTIMENT, _READER = f"{_DISTILBERT}-finetuned-sst-2-english", "distilbert/distilbert-base-cased-distilled-squad"
_PHASED, _BOTH = ("execution=phased", "execution.store=disk"), ("bf16", "int8")

CASES = {
    "bert-classify": Case("train", "classify", _BERT, SST2, 32, 128, 12, precisions=("bf16", "fp32")),
    "distilbert-classify": Case("train", "classify", _DISTILBERT, SST2, 128, 128, 6),
    "gpt2-classify": Case("train", "classify", _GPT2, MNLI, 32, 128, 6, ("recipe=gpt2-mnli",)),
    "roberta-tag": Case("train", "tag", "FacebookAI/roberta-base", WNUT, 16, 128, 10),
    "distilbert-qa": Case("train", "qa", _DISTILBERT, SQUAD, 12, 384, 6),
    "modernbert-regress": Case("train", "regress", "answerdotai/ModernBERT-base", SST2_DEV, 8, 128, 10),
    "minilm-multilabel": Case("train", "multilabel", _MINILM, MNLI, 32, 128, 14),
    "minilm-embed": Case("train", "embed", _MINILM, MNLI, 32, 128, 14),
    "minilm-nsp": Case("train", "nsp", _MINILM, TEXT, 16, 128, 10),
    "minilm-pretraining": Case("train", "pretraining", _MINILM, TEXT, 16, 128, 6),
    "bert-mlm": Case("train", "mlm", _BERT, TEXT, 16, 128, 5),
    "gpt2-lm": Case("train", "lm", _GPT2, TEXT, 4, 512, 5),
    "distilgpt2-lm": Case("train", "lm", "distilbert/distilgpt2", TEXT, 2, 1024, 4),
    "smollm2-sft": Case("train", "sft", _SMOL, DOLLY, 8, 512, 5),
    "smollm2-lora": Case("train", "sft", _SMOL, DOLLY, 8, 512, 5, ("lora.r=16",)),
    "gpt2-medium-phased": Case("train", "lm", f"{_GPT2}-medium", TEXT, 16, 256, 2, _PHASED),
    "distilbert-eval": Case("eval", "classify", _SENTIMENT, SST2_DEV, 32, 128, 27),
    "gpt2-eval": Case("eval", "lm", _GPT2, TEXT, 4, 512, 4),
    "distilbert-predict": Case("predict", "classify", _SENTIMENT, SST2_DEV, 32, 128, 27, precisions=(*_BOTH, "fp32")),
    "distilbert-predict-1": Case("predict", "classify", _SENTIMENT, SST2_DEV, 1, 128, 200),
    "distilbert-answer": Case("predict", "qa", _READER, SQUAD, 16, 384, 8, precisions=_BOTH),
    "minilm-vectors": Case("predict", "embed", _MINILM, MNLI, 32, 128, 64, precisions=_BOTH),
    "smollm2-generate": Case("generate", "lm", _SMOL, DOLLY, 1, 128, 4, precisions=_BOTH),
    "smollm2-generate-8": Case("generate", "lm", _SMOL, DOLLY, 8, 128, 1),
    "gpt2-generate": Case("generate", "lm", _GPT2, DOLLY, 1, 64, 4, precisions=("fp32",)),
    "bert-tokenise": Case("tokenise", "classify", _BERT, SST2, 1000, 128, 67, precisions=("fp32",)),
    "gpt2-medium-convert": Case("convert", "lm", f"{_GPT2}-medium", TEXT, 1, 1, 1),
}
