"""The whole config of a job."""

from dataclasses import asdict, field, is_dataclass
from typing import Any, Literal

from zoo.config.adapt import Compression, Lora, SelectiveGrad
from zoo.config.data import DataConfig
from zoo.config.entries import AttentionConfig, BackendConfig
from zoo.config.execution import Execution
from zoo.config.head import HeadConfig
from zoo.config.model import ModelConfig
from zoo.config.optimizer import OptimizerConfig, ScheduleConfig
from zoo.config.precision import Precision
from zoo.config.record import Auto, Count, NonNegative, Positive, Record, Share, record

TokenRole = Literal["bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "cls_token", "mask_token"]


@record
class Training:
    # Examples in an optimizer step, over all ranks. An epoch's last step may be short.
    batch_size: Count = 32
    # Passes over the data, or a fraction of one.
    epochs: Positive = 1
    # Overrules `epochs`.
    max_steps: Count | None = None
    # The limit on the global gradient norm. None or 0 turns clipping off.
    clip_norm: NonNegative | None = 1.0
    # Steps between evaluations. There is always one at the end.
    eval_every: Count | None = None
    # Whether each epoch has a new random order.
    shuffle: bool = True
    # Steps between checkpoints.
    save_every: Count | None = None
    # A checkpoint is also saved once so many minutes have passed without one. None turns this off.
    save_minutes: Positive | None = 10
    # How many checkpoints stay. The oldest goes once the next is complete.
    keep_checkpoints: Count = 2
    # The saved model is the one that did best by this metric, in evaluations once an epoch or at `eval_every`.
    best_metric: str | None = None
    # Which value of that metric is best. None goes by its name, if zoo knows it.
    best_is: Literal["lowest", "highest"] | None = None
    # Training stops after so many evaluations in a row without a new best.
    patience: Count | None = None
    # Logs the norms of the weights and of the gradients, whole and by layer, and the loss scale.
    log_summaries: bool = False

    def __post_init__(self) -> None:
        if self.best_metric is None and (self.patience or self.best_is):
            raise ValueError("patience and best_is need a metric to judge by. Set train.best_metric, such as loss")


@record
class Generation:
    # A reply also ends at the model's last position.
    max_new_tokens: Count = 256
    # 0 is greedy. The checkpoint's sampling defaults are not used.
    temperature: NonNegative = 0
    # Sampling keeps so many of the likeliest tokens. None means all.
    top_k: Count | None = None
    # Sampling keeps the likeliest tokens that add up to this probability.
    top_p: Share = 1
    # Texts that end a reply and are left out of it, besides the model's end tokens.
    stop: list[str] = field(default_factory=list)
    # Whether a prompt is a user's message. None means yes if the tokenizer has a chat template.
    chat: bool | None = None
    # A system message. It implies `chat`.
    system: str | None = None
    # Prompts that run together.
    batch_size: Count = 16


@record
class Settings:
    """The keys whose types the core fixes."""

    # A hub id, a catalogue name, a folder or a file; by default `model.pretrained`. None starts from random weights.
    checkpoint: str | None = None
    # A hub id or a folder. None means the model's own, or bytes if it has none.
    tokenizer: str | None = None
    # Tokens to add, by role, as in `special_tokens.pad_token`. The word table grows to hold them.
    special_tokens: dict[TokenRole, str] = field(default_factory=dict)
    precision: Precision = Precision()
    execution: Execution = field(default_factory=Execution)
    # Low-rank adapters: one record, or a list in which the first to claim a layer keeps it.
    lora: Lora | list[Lora] | None = None
    # Weights in 8.25 bits a value: one record or a list.
    compression: Compression | list[Compression] | None = None
    # Trains only some entries of each matrix: one record or a list.
    selective_grad: SelectiveGrad | list[SelectiveGrad] | None = None
    train: Training = Training()
    generate: Generation = field(default_factory=Generation)
    # On a CPU, the same config on the same machine gives the same weights, bit for bit.
    seed: int = 0
    # The folder for the results; by default a new one under `runs/`.
    out: str
    # Whether a finished run in `out` is replaced.
    overwrite: bool = False


@record
class RunConfig(Settings):
    """The settings, and a record for each group whose options come from plugins."""

    model: ModelConfig | Auto
    head: HeadConfig | Auto
    backend: BackendConfig | Auto
    attention_kernel: AttentionConfig
    optimizer: OptimizerConfig
    schedule: ScheduleConfig
    data: DataConfig

    def as_dict(self) -> dict[str, Any]:
        return {key: _plain(value) for key, value in vars(self).items()}


def _plain(value: Any) -> Any:
    if isinstance(value, Auto):
        return {"name": value.name, **value.settings}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value


PLUGIN_GROUPS: dict[str, type[Record]] = {
    "model": ModelConfig,
    "head": HeadConfig,
    "backend": BackendConfig,
    "attention_kernel": AttentionConfig,
    "optimizer": OptimizerConfig,
    "schedule": ScheduleConfig,
    "data": DataConfig,
}
AUTO_GROUPS = ("model", "head", "backend")
GROUPS = (*PLUGIN_GROUPS, "precision", "execution")
