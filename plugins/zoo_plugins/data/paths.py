"""The files that a path, a folder or a pattern stands for."""

import glob
import re
from pathlib import Path

from zoo.api import ZooError, suggest

# What lies beside data without being any: hidden files, markers, Excel's locks, and notes.
_CLUTTER = re.compile(r"[._].*|~\$.*|(readme|licen[cs]e)(\.md|\.txt)?|thumbs\.db|desktop\.ini", re.IGNORECASE)


def files_at(name: str, key: str) -> list[Path]:
    """In the order in which people count, so that part-2 comes before part-10."""
    path = Path(name).expanduser()
    if path.is_file():
        return [path]
    matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    found = {file for match in matches if match == path or not _CLUTTER.fullmatch(match.name) for file in _in(match)}
    if found:
        return sorted(found, key=lambda file: (re.sub(r"\d+", lambda number: number[0].zfill(20), str(file)), file))
    if path.is_dir():
        raise ZooError(f"data.{key}: the folder {str(path)!r} holds no data files. Check the path.")
    nearby = [str(other) for other in sorted(path.parent.glob("*"))]
    remedy = suggest(str(path), nearby) if nearby else "Check the path."
    raise ZooError(f"data.{key}: there is no file {str(path)!r}. {remedy}")


def _in(path: Path) -> list[Path]:
    if path.is_dir():
        return [file for inner in path.iterdir() if not _CLUTTER.fullmatch(inner.name) for file in _in(inner)]
    if not path.is_file():
        raise ZooError(f"{path} is a pipe or a broken link. Give ordinary files.")
    return [path]
