"""Reads a pickle as plain data. What it would import or call only becomes a record of that, so nothing can run."""

import pickletools
import re
from dataclasses import dataclass
from typing import Any

from zoo.api import ZooError
from zoo.checkpoint import check_size

# What a state dict and the state of its optimizer are made of.
_EXPECTED = re.compile(
    r"collections\.(OrderedDict|Counter)|(builtins|__builtin__)\.set|_codecs\.encode|pathlib(\._local)?\.\w*Path"
    r"|torch\.(Size|device|(storage\.)?\w+Storage|bool|(b?float|u?int|complex)\d\w*|serialization\._get_layout)"
    r"|torch\._utils\._rebuild_(tensor_v[23]|parameter)|torch\.distributed\.checkpoint\.(metadata|filesystem)\.\w+"
)
_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE", "BINSTRING"}
_LITERALS |= {"SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


@dataclass(eq=False, repr=False)
class Object:
    """A global, or the result of calling one. A reference to a storage has the name `persistent`."""

    name: str
    arguments: Any = None
    state: Any = None


def load(stream: Any, source: object, references: list[Any] | None = None) -> Any:
    """The next pickle in `stream`, which is left at the byte after it. `references` collects those to storages."""
    stack: list[Any] = []
    outer: list[list[Any]] = []
    memo: dict[int, Any] = {}
    start = stream.tell()
    argument: Any
    for operation, argument, position in pickletools.genops(stream):
        check_size((position or 0) - start, source)
        name = operation.name
        items: list[Any] = []
        if name in ("TUPLE", "APPENDS", "SETITEMS", "ADDITEMS"):
            items, stack = stack, outer.pop()
        elif count := {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}.get(name):
            items = [stack.pop() for _ in range(count)][::-1]
        match name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _ if name in _LITERALS or name in _CONSTANTS:
                stack.append(_CONSTANTS.get(name, argument))
            case "MARK":
                outer.append(stack)
                stack = []
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if name == "MEMOIZE" else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "EMPTY_DICT" | "EMPTY_LIST" | "EMPTY_SET":
                stack.append({} if name == "EMPTY_DICT" else [])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(items))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                stack[-1].update(_entries(zip(items[::2], items[1::2], strict=True)))
            case "GLOBAL" | "STACK_GLOBAL":
                parts = argument.split(" ") if name == "GLOBAL" else [stack.pop(-2), stack.pop()]
                stack.append(_global(".".join(parts), source))
            case "REDUCE" | "NEWOBJ":
                stack.append(_call(stack.pop(-2).name, stack.pop()))
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], Object):
                    stack[-1].state = state
            case "BINPERSID":
                if references is not None:
                    references.append(stack[-1])
                stack.append(Object("persistent", stack.pop()))
            case _:
                raise ValueError(f"the pickle operation {name}")
    return stack.pop()


def _global(name: str, source: object) -> Object:
    if not _EXPECTED.fullmatch(name):
        raise ZooError(
            f"{source} is a pickle that needs code ({name[:100]!a}), and zoo runs none. "
            "If you trust it, load it yourself and save only its state dict."
        )
    return Object(name)


def _call(name: str, arguments: Any) -> Any:
    if name.startswith("collections."):
        return _entries(arguments[0]) if arguments and isinstance(arguments[0], list) else {}
    return arguments[0] if name in ("torch.Size", "torch._utils._rebuild_parameter") else Object(name, arguments)


def _entries(pairs: Any) -> dict[Any, Any]:
    """Hashing nested tuples can take forever or overflow the stack, so such a key is wrapped."""
    return {Object("tuple", key) if isinstance(key, tuple) else key: value for key, value in pairs}
