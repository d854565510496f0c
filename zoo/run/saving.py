"""A trained model as a checkpoint."""

from dataclasses import asdict

from zoo.checkpoint import Checkpoint, manifest
from zoo.checkpoint.sources import NATIVE_FORMAT
from zoo.config.run import TokenRole
from zoo.run.job import Job

_ROLES: tuple[TokenRole, ...] = ("bos_token", "eos_token", "pad_token")


def outputs(job: Job) -> dict[str, tuple[str, Checkpoint]]:
    """The folders that training leaves in `out`, each with its format's name. Call it inside `Snapshot.export`."""
    return {"model": (NATIVE_FORMAT, as_checkpoint(job))}


def as_checkpoint(job: Job) -> Checkpoint:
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
        head=asdict(job.task.config), columns=job.inputs.columns.used, max_length=job.config.data.max_length
    )
    files = {name: text for name, text in source.files.items() if name == "generation_config.json"}
    files |= job.tokenizer.files() | job.task.stored_files() | {manifest.FILE: own.text()}
    return Checkpoint(config, job.keys.store(job.executor.snapshot.parameters()), files)
