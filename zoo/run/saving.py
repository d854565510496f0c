"""A trained model as checkpoints: the model itself, and after LoRA its adapter."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from zoo.adapt.stored import ADAPTER_FORMAT, adapter_of, base_of
from zoo.checkpoint import Architecture, Checkpoint, LazyTensor, Reading, manifest
from zoo.checkpoint.sources import NATIVE_FORMAT
from zoo.config.adapt import each
from zoo.config.environment import Expanded
from zoo.config.format import Format
from zoo.config.model import ModelConfig
from zoo.config.run import TokenRole
from zoo.run.job import Job
from zoo.run.origin import structure_of

_ROLES: tuple[TokenRole, ...] = ("bos_token", "eos_token", "pad_token")
_BASE = "adapter/base"


def save(job: Job, folder: Path) -> None:
    """Write the folders that training leaves in `out` into this one. Call it inside `Snapshot.export`.

    LoRA leaves `model` only if merged, and `adapter/base` if the source is no base.
    """
    native = job.registry.get(Format, NATIVE_FORMAT, "format")
    stored = job.keys.store(job.executor.snapshot.parameters())
    if job.adaptation is None:
        native.write(_checkpoint(job, stored), folder / "model")
        return
    base, source = _checkpoint(job, base_of(job.adaptation, stored)), _base_name(job)
    out = Path(job.config.out).expanduser().resolve()
    own = f"./{_BASE}" if isinstance(job.config.out, Expanded) else str(out / _BASE)
    adapter = adapter_of(job.adaptation, stored, base, job.task.output.kind, source or own, out / "adapter")
    format = job.registry.get(Format, ADAPTER_FORMAT, "format")
    format.write(adapter, folder / "adapter")
    if not source:
        native.write(base, folder / _BASE)
    if all(record.merge_weights for record in each(job.config.lora)):
        # What the format's own reader makes of the two, so that `model` and `adapter` cannot disagree.
        native.write(format.read(folder / "adapter", _OnBase(job.registry, frozen=base)), folder / "model")


def _checkpoint(job: Job, tensors: Mapping[str, LazyTensor]) -> Checkpoint:
    source = job.checkpoint or Checkpoint({}, {}, {})
    config = {}
    for role in _ROLES:
        stored = source.config.get(f"{role}_id")
        config[f"{role}_id"] = (
            job.tokenizer.token_id(role) if stored is None or role in job.config.special_tokens else stored
        )
    config |= job.architecture.stored_config(job.task.output) | job.task.stored_config() | {"dtype": "float32"}

    assert job.config.data.max_length is not None
    own = manifest.Manifest(
        head=asdict(job.task.config),
        columns=job.inputs.columns.used,
        max_length=job.config.data.max_length,
        plugins=manifest.providers(job.architecture.model_type, job.task.config.name, job.registry),
    )
    files = {name: text for name, text in source.files.items() if name == "generation_config.json"}
    files |= job.tokenizer.files() | job.task.stored_files() | {manifest.FILE: own.text()}
    return Checkpoint(config, tensors, files)


def _base_name(job: Job) -> str | None:
    """The source's hub id or folder, if other programs would find there the very model that was frozen.

    A name from the environment is never written down.
    """
    name, source = job.config.checkpoint, job.checkpoint
    if not (name and source) or isinstance(name, Expanded) or source.adapter or job.config.compression:
        return None
    other_prefix = job.keys.other_prefix or ()
    if any(tensor.encoding or stored.startswith(other_prefix) for stored, tensor in source.tensors.items()):
        return None
    before = Architecture.of(source.config, job.registry).model
    if any(getattr(before, key) != getattr(job.config.model, key) for key in structure_of(before)):
        return None
    if not (path := Path(name).expanduser()).exists():
        return {model.name: model.pretrained for model in job.registry.records(ModelConfig)}.get(name) or name
    is_native = path.is_dir() and Reading(job.registry).detect(name)[0].name == NATIVE_FORMAT
    return str(path.resolve()) if is_native else None


@dataclass(frozen=True)
class _OnBase(Reading):
    frozen: Checkpoint = field(kw_only=True)

    def open_base(self, source: str) -> Checkpoint:
        return self.frozen
