"""The whole config of a job."""

from dataclasses import asdict, field, fields, is_dataclass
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
    batch_size: Count = 32
    epochs: Positive = 1
    # Overrules `epochs`.
    max_steps: Count | None = None
    clip_norm: NonNegative | None = 1.0
    eval_every: Count | None = None
    shuffle: bool = True
    # A checkpoint is saved every so many steps, and whenever so many minutes have passed without one.
    save_every: Count | None = None
    save_minutes: Positive | None = 10
    keep_checkpoints: Count = 2
    # The saved model is the one that did best by this metric, in evaluations once an epoch or at `eval_every`.
    best_metric: str | None = None
    # None goes by the metric's name.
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
    max_new_tokens: Count = 256
    # 0 is greedy.
    temperature: NonNegative = 0
    top_k: Count | None = None
    top_p: Share = 1
    # Texts that end a reply, besides the model's end tokens.
    stop: list[str] = field(default_factory=list)
    # Whether a prompt is a user's message. None means yes if the tokenizer has a chat template.
    chat: bool | None = None
    system: str | None = None
    batch_size: Count = 16


@record
class Settings:
    """The keys whose types the core fixes."""

    checkpoint: str | None = None
    tokenizer: str | None = None
    special_tokens: dict[TokenRole, str] = field(default_factory=dict)
    precision: Precision = Precision()
    execution: Execution = field(default_factory=Execution)
    # Each is one record or a list. The first to claim a layer keeps it.
    lora: Lora | list[Lora] | None = None
    compression: Compression | list[Compression] | None = None
    selective_grad: SelectiveGrad | list[SelectiveGrad] | None = None
    train: Training = Training()
    generate: Generation = field(default_factory=Generation)
    seed: int = 0
    out: str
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
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        return {key: _plain(value) for key, value in values.items()}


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
