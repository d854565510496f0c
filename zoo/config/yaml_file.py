"""A YAML file that a user wrote, within limits on its size."""

from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from omegaconf._utils import get_yaml_loader

from zoo.errors import ZooError

_BYTES, _NESTING, _ALIASED_VALUES = 1_000_000, 32, 10_000
_TEXT, _NULL = "tag:yaml.org,2002:str", "tag:yaml.org,2002:null"


def read_yaml(path: Path, text_keys: Collection[str] = ()) -> Any:
    """Under the dotted `text_keys`, a value such as `007` or `no` stays as it is spelled."""
    try:
        with path.open("rb") as file:
            if len(content := file.read(_BYTES + 1)) > _BYTES:
                raise ValueError(f"it is over {_BYTES:,} bytes long")
        loader = get_yaml_loader()(content)
        if (root := loader.get_single_node()) is None:
            return None
        _check_size(root)
        _keep_spelling(root, "", text_keys)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        place = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = f"{place}: not valid YAML ({error.problem}). Correct it"
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        problem = f", line {line}: not UTF-8 text. Save the file as UTF-8"
    except RecursionError:
        problem = f": it is nested over {_NESTING} deep. Correct it"
    except OSError as error:
        problem = f": {error.strerror}. Check the path"
    except Exception as error:  # A value that does not fit its tag can fail in any way.
        problem = f": {error}. Correct it"
    raise ZooError(f"Cannot read {path}{problem}.")


def _check_size(root: yaml.Node) -> None:
    level, seen, total = [root], set[int](), 0
    for _ in range(_NESTING):
        level = list(islice((child for node in level for child in _children(node)), _BYTES + _ALIASED_VALUES))
        seen.update(map(id, level))
        if (total := total + len(level)) > len(seen) + _ALIASED_VALUES:
            raise ValueError(f"its aliases stand for over {_ALIASED_VALUES:,} values")
    if level:
        raise RecursionError


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _keep_spelling(node: yaml.Node, key: str, text_keys: Collection[str]) -> None:
    if isinstance(node, yaml.MappingNode):
        for name, value in node.value:
            _keep_spelling(value, f"{key}.{name.value}".lstrip("."), text_keys)
    elif key in text_keys and node.tag != _NULL:
        for item in (node, *_children(node)):
            if isinstance(item, yaml.ScalarNode):
                item.tag = _TEXT
