"""Models from the Hugging Face hub, or from its cache when the hub is out of reach."""

import logging
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from zoo.checkpoint.files import COMPANIONS
from zoo.config.format import Format
from zoo.errors import ZooError

log = logging.getLogger(__name__)

# Seconds to wait for the hub, with a copy in the cache and without one.
_HASTE, _PATIENCE = 2, 20
_SMALL = ("config.json", *COMPANIONS)


def fetch(hub_id: str, formats: Sequence[Format]) -> Path:
    """The folder with a repository's small files, and its weights in the best of `formats` that it has."""
    from huggingface_hub import HfApi, constants, errors, snapshot_download

    repository = Path(constants.HF_HUB_CACHE, "--".join(["models", *hub_id.split("/")]))
    cached = _cached(repository, formats)
    try:
        info = HfApi().model_info(hub_id, timeout=_HASTE if cached else _PATIENCE)
        names = [sibling.rfilename for sibling in info.siblings or ()]
        wanted = [name for name in names if name in _SMALL] + _weights(names, formats)
        if cached and cached.name == info.sha and all((cached / name).is_file() for name in wanted):
            return cached
        if formats and not _weights(names, formats):
            raise ZooError(f"{hub_id!r} has no weights that zoo fetches. Download a file of it, and give that instead.")
        return Path(snapshot_download(hub_id, allow_patterns=wanted))
    except ZooError:
        raise
    except errors.GatedRepoError:
        problem = "is gated. Accept its terms on the hub, then run `hf auth login`"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        problem = (
            "is neither a folder nor a model on the hub. Check the spelling; a private model needs `hf auth login`"
        )
    except Exception as error:  # The client passes on the errors of its HTTP library, which differs by release.
        cause = str(error).partition("\n")[0][:100] or type(error).__name__
        problem = f"is not a folder, is not cached, and could not be fetched ({cause}). Check the name and the network"
    if cached is None:
        raise ZooError(f"{hub_id!r} {problem}.")
    if not constants.HF_HUB_OFFLINE:
        log.info(f"The hub did not provide {hub_id}, so its cached copy is used.")
    return cached


def _cached(repository: Path, formats: Sequence[Format]) -> Path | None:
    if not (repository / "refs/main").is_file():
        return None
    folder = repository / "snapshots" / (repository / "refs/main").read_text().strip()
    names = [path.name for path in folder.glob("*")]
    return folder if (_weights(names, formats) if formats else names) else None


def _weights(names: Sequence[str], formats: Sequence[Format]) -> list[str]:
    for format in sorted(formats, key=lambda format: (-format.priority, format.name)):
        if found := [n for n in names if "/" not in n and any(fnmatchcase(n, glob) for glob in format.hub_files)]:
            return found
    return []
