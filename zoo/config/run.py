"""The whole config of a job."""

from dataclasses import asdict, field, fields, is_dataclass
from typing import Any, Literal

from zoo.config.entries import AttentionConfig, BackendConfig, DataConfig, HeadConfig, OptimizerConfig, ScheduleConfig
from zoo.config.model import ModelConfig
from zoo.config.record import Auto, Count, NonNegative, Positive, Record, Share, record

TokenRole = Literal["bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "cls_token", "mask_token"]


@record
class Precision:
    name: Literal["auto", "fp32", "bf16"] = "auto"


@record
class Execution:
    name: Literal["default"] = "default"
    # Rows per forward pass. None fills each pass up to the backend's token budget.
    micro_batch_size: Count | None = None


@record
class Training:
    batch_size: Count = 32
    epochs: Positive = 1
    # Overrules `epochs`.
    max_steps: Count | None = None
    clip_norm: NonNegative | None = 1.0
    eval_every: Count | None = None
    shuffle: bool = True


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
    execution: Execution = Execution()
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
