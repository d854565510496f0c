"""The small files of a checkpoint, and the limits on what is read from any."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zoo.errors import ZooError, one_line

# The small files that travel with a model.
COMPANIONS = (
    "zoo.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "spm.model",
    "generation_config.json",
    "preprocessor_config.json",
    "chat_template.jinja",
    "modules.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
)
# The most bytes in a header or a companion, and the most levels in a config or a nest of tensors.
MAX_HEADER = 100_000_000
MAX_DEPTH = 32


def inside(folder: Path, name: str) -> Path:
    """A file that a checkpoint names. Neither the name nor a link may lead out of the folder."""
    path = folder / name
    if Path(name).is_absolute() or ".." in Path(name).parts or "\0" in name or not path.is_file():
        raise ZooError(f"The checkpoint in {folder} needs {name!r}, which is not in that folder. Fetch it again.")
    home, target = folder.resolve(), path.resolve()
    # The hub's cache links <repository>/snapshots/<revision>/<name> to the repository's blobs, or to the whole cache's.
    owners = [owner for parent in home.parents if parent.name == "snapshots" for owner in parent.parents[:2]]
    if not any(map(target.is_relative_to, [home, *(owner / "blobs" for owner in owners)])):
        raise ZooError(f"{path} is a link that leads out of its folder. If you trust it, put a copy in its place.")
    return path


@contextmanager
def parsing(path: object) -> Iterator[None]:
    """Whatever goes wrong in making sense of a file's bytes means that the file is damaged."""
    try:
        yield
    except (ZooError, ImportError, PermissionError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"[:200]
        raise ZooError(f"{path} is cut short or damaged ({one_line(cause)}). Fetch it again.") from None


def check_size(size: int, what: object) -> None:
    if size > MAX_HEADER:
        raise ZooError(f"{what} takes {size:,} bytes, and the limit is {MAX_HEADER:,}. Fetch the checkpoint again.")


def read_companions(folder: Path) -> dict[str, str]:
    return {name: read_text(inside(folder, name)) for name in COMPANIONS if (folder / name).is_file()}


def write_files(files: Mapping[str, str], folder: Path) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode("latin-1" if name.endswith(".model") else "utf-8"))


def read_text(path: Path) -> str:
    """A SentencePiece model is binary, and comes as a character for each byte."""
    check_size(path.stat().st_size, path)
    try:
        return path.read_bytes().decode("latin-1") if path.suffix == ".model" else path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ZooError(f"{path} is not UTF-8 text. Save it as UTF-8, or fetch the checkpoint again.") from None


def parse_json(text: str, name: object) -> dict[str, Any]:
    """The JSON object in one of a checkpoint's files."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ZooError(f"{name} is not valid JSON ({error}). Repair it, or fetch the checkpoint again.") from None
    if not isinstance(value, dict):
        raise ZooError(f"{name} must hold a JSON object. Repair it, or fetch the checkpoint again.")
    return value


def read_json(path: Path) -> dict[str, Any]:
    """A config or an index."""
    return shallow(parse_json(read_text(path), path), path)


def read_settings(path: Path) -> dict[str, Any]:
    """A file of settings in JSON or YAML."""
    if path.suffix == ".json":
        return read_json(path)
    from zoo.config.yaml_file import read_yaml

    settings = read_yaml(path)
    if not isinstance(settings, dict):
        raise ZooError(f"{path} must hold `key: value` lines. Give the file that the model was trained with.")
    return settings


def shallow(value: dict[str, Any], path: Path) -> dict[str, Any]:
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        level = [
            x for item in level for x in (item.values() if isinstance(item, dict) else item) if type(x) in (dict, list)
        ]
    if level:
        raise ZooError(f"{path} is nested more than {MAX_DEPTH} levels deep. Fetch the checkpoint again.")
    return value


def json_text(value: Mapping[str, Any]) -> str:
    return json.dumps(value, indent=2) + "\n"
