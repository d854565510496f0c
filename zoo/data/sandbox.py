"""Jinja's sandbox, with limits on the time that a template takes and on the values that it makes."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from functools import partial
from typing import Any

from jinja2 import Template, nodes
from jinja2.exceptions import SecurityError
from jinja2.filters import do_center, do_format, do_indent
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment, SandboxedFormatter

from zoo.data import limits

_PADDING_METHODS = ("center", "ljust", "rjust", "zfill", "expandtabs")
# The width and the precision of a field for the operator %.
_PERCENT_FIELD = re.compile(r"%(?:%|(?:\([^)]*\))?([-+ #\d.*]*))")


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**", "%"])
    _deadline = 0.0

    def compiled(self, source: str) -> Template:
        """Every loop looks at the clock."""
        if len(source) > limits.TEMPLATE_CHARACTERS:
            raise SecurityError(f"it is over {limits.TEMPLATE_CHARACTERS:,} characters long")
        self.filters.update(timed=self._timed, center=padded(do_center), indent=padded(do_indent), format=_format)
        tree = self.parse(source)
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = nodes.Filter(loop.iter, "timed", [], [], None, None, lineno=loop.lineno)
        tree.set_environment(self)
        return self.from_string(tree)

    def rendered(self, template: Template, **values: Any) -> str:
        self._deadline = time.thread_time() + limits.TEMPLATE_SECONDS
        parts, size = [], 0
        for part in template.generate(**values):
            parts.append(part)
            _check_size(size := size + len(part))
        return "".join(parts)

    def call(self, context: Context, function: Any, /, *arguments: Any, **options: Any) -> Any:
        self._check_time()
        if getattr(function, "__name__", None) in _PADDING_METHODS:
            _check_widths(*arguments, *options.values())
        return super().call(context, function, *arguments, **options)

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        if super().wrap_str_format(value) is None:
            return None
        fill = partial(_Formatter(self).vformat, value.__self__)
        return partial(fill, ()) if value.__name__ == "format_map" else lambda *values, **named: fill(values, named)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%":
            _check_percent(left, right if isinstance(right, tuple) else (right,))
            return left % right
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            _check_size(bits, 1024)
        for sequence, count in ((left, right), (right, left)):
            if isinstance(sequence, Sized) and isinstance(count, int):
                _check_size(len(sequence) * count)
        return super().call_binop(context, operator, left, right)

    def _timed(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self._check_time()
            yield item

    def _check_time(self) -> None:
        if time.thread_time() > self._deadline:
            raise SecurityError(f"it ran for over {limits.TEMPLATE_SECONDS} seconds")


class _Formatter(SandboxedFormatter):
    def format_field(self, value: Any, format_spec: str) -> Any:
        _check_widths(*_numbers(format_spec))
        return super().format_field(value, format_spec)


def _check_widths(*values: object) -> None:
    if any(isinstance(value, int) and abs(value) > limits.TEMPLATE_PADDING for value in values):
        raise SecurityError(f"it pads a value to over {limits.TEMPLATE_PADDING:,} characters")


def _numbers(text: str) -> Iterator[int]:
    return map(int, re.findall(r"\d+", text))


def _check_percent(template: object, values: Iterable[object]) -> None:
    """A star takes its width from the values."""
    sizes = " ".join(_PERCENT_FIELD.findall(template)) if isinstance(template, str) else ""
    _check_widths(*_numbers(sizes), *(values if "*" in sizes else ()))


def _format(template: Any, *values: Any, **named: Any) -> str:
    _check_percent(str(template), values)
    return do_format(template, *values, **named)


def padded(function: Callable[..., str]) -> Callable[..., str]:
    """A filter whose numbers are widths, with a limit on them."""

    def checked(value: Any, *arguments: Any, **options: Any) -> str:
        _check_widths(*arguments, *options.values())
        return function(value, *arguments, **options)

    return checked


def _check_size(size: int, limit: int = 2 * limits.ROW_CHARACTERS) -> None:
    if size > limit:
        raise SecurityError("it made a value that is too large")
