"""From what the user typed after `checkpoint=` to an open checkpoint."""

import re
from pathlib import Path

from zoo.checkpoint.files import COMPANIONS
from zoo.checkpoint.lazy import Checkpoint
from zoo.config.format import Format
from zoo.config.model import ModelConfig
from zoo.errors import ZooError, listed
from zoo.registry import Registry, sole

# The format that zoo saves in.
NATIVE_FORMAT = "hf"
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "model-*.safetensors")


def open_checkpoint(source: str, registry: Registry) -> Checkpoint:
    path = locate(source, registry, weights=True)
    if readers := [entry for entry in registry.entries(Format) if entry.record.matches(path)]:
        return sole(readers, f"A reader for {source}").read(path)
    formats = listed(f"{entry.record.name} ({entry.description})" for entry in registry.entries(Format))
    inner = f" Did you mean {path / 'model'}?" if (path / "model").is_dir() else ""
    raise ZooError(f"{source} is not a checkpoint in a readable format: {formats}.{inner}")


def locate(source: str, registry: Registry, *, weights: bool) -> Path:
    """The local path of a file, a folder, a catalogue name or a hub id."""
    path = Path(source).expanduser()
    if source and path.exists():
        return path
    catalogue = {model.name: model.pretrained for model in registry.records(ModelConfig)}
    if hub_id := catalogue.get(source):
        return _download(hub_id, weights)
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", source) or ("/" in source and path.parent.is_dir()):
        raise ZooError(f"There is no file or folder {source!r}. Give a model's folder, or a hub id such as owner/name.")
    return _download(source, weights)


def _download(hub_id: str, weights: bool) -> Path:
    from huggingface_hub import errors, snapshot_download

    patterns = ["config.json", *COMPANIONS, *(_WEIGHTS if weights else ())]
    try:
        return Path(snapshot_download(hub_id, allow_patterns=patterns))
    except errors.GatedRepoError:
        problem = "is gated. Accept its terms on the hub, then run `hf auth login`"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        problem = (
            "is neither a folder nor a model on the hub. Check the spelling; a private model needs `hf auth login`"
        )
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError):
        problem = (
            "is not a folder, is not cached, and could not be fetched from the hub. Check the name and the network"
        )
    raise ZooError(f"{hub_id!r} {problem}.")
