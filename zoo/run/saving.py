"""A trained model as a checkpoint."""

from collections.abc import Mapping
from dataclasses import asdict

from zoo.checkpoint import Checkpoint, LazyTensor, manifest
from zoo.config.run import TokenRole
from zoo.run.job import Job

_ROLES: tuple[TokenRole, ...] = ("bos_token", "eos_token", "pad_token")
_PASSED_ON = ("generation_config.json", "chat_template.jinja")


def as_checkpoint(job: Job, tensors: Mapping[str, LazyTensor]) -> Checkpoint:
    source = job.checkpoint or Checkpoint({}, {}, {})
    config = {}
    for role in _ROLES:
        token = job.tokenizer.token_id(role)
        config[f"{role}_id"] = source.config.get(f"{role}_id") if token is None else token
    config |= job.architecture.stored_config(job.task.output) | job.task.stored_config() | {"dtype": "float32"}

    assert job.config.data.max_length is not None
    own = manifest.Manifest(
        head=asdict(job.task.config), columns=job.columns.used, max_length=job.config.data.max_length
    )
    files = {name: text for name, text in source.files.items() if name in _PASSED_ON}
    files |= job.tokenizer.files() | {manifest.FILE: own.text()}
    return Checkpoint(config, job.architecture.keys().store(tensors), files)
