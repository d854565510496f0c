"""Jinja's sandbox, with limits on the time that a template takes and on the values that its operators make."""

import time
from collections.abc import Iterable, Iterator, Sized
from typing import Any

from jinja2 import Template, nodes
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from zoo.data import limits


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**"])
    _deadline = 0.0

    def compiled(self, source: str) -> Template:
        """Every loop looks at the clock."""
        if len(source) > limits.TEMPLATE_CHARACTERS:
            raise SecurityError(f"it is over {limits.TEMPLATE_CHARACTERS:,} characters long")
        self.filters["timed"] = self._timed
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
        return super().call(context, function, *arguments, **options)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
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


def _check_size(size: int, limit: int = 2 * limits.ROW_CHARACTERS) -> None:
    if size > limit:
        raise SecurityError("it made a value that is too large")
