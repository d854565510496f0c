"""Conversations as text, through the checkpoint's own template. The template runs in a sandbox."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, NoReturn

from jinja2 import TemplateError

from zoo.data.sandbox import Sandbox, padded
from zoo.data.tokenizer import Tokenizer
from zoo.errors import ZooError

Message = Mapping[str, Any]

# For a tokenizer without a template. A reply starts at a space, where no token can span the boundary.
_PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}"
    "{{ eos_token if message.role == 'assistant' else '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)


class Chat:
    """`template` is the tokenizer's own, or a plain one if it has none."""

    def __init__(self, tokenizer: Tokenizer, now: datetime | None = None) -> None:
        starts_rows = tokenizer.backend.encode("").ids[:1] == [tokenizer.token_id("bos_token")]
        self.template = tokenizer.chat_template or ("{{ bos_token }}" if starts_rows else "") + _PLAIN_TEMPLATE
        self._sandbox = environment = Sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"], optimized=False
        )
        environment.filters["tojson"] = padded(partial(json.dumps, ensure_ascii=False))
        environment.globals |= {
            "raise_exception": _refuse,
            "strftime_now": (now or datetime.now()).strftime,
            **tokenizer.special,
        }
        # Some templates mark the assistant's text with a tag of transformers' own, which renders as its content.
        source = re.sub(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})", r"\1with\2", self.template)
        try:
            self._compiled = environment.compiled(source)
        except (TemplateError, RecursionError, SyntaxError, ValueError) as error:
            raise ZooError(f"The checkpoint's chat template is not valid ({error}). Repair it.") from None

    def render(self, messages: Sequence[Message], *, reply: bool) -> str:
        """With `reply`, the text ends where the assistant's next message begins."""
        try:
            return self._sandbox.rendered(self._compiled, messages=messages, add_generation_prompt=reply)
        except Exception as error:  # A template is a program, and can fail in any way.
            raise ZooError(
                f"The chat template failed: {error}. Check the roles and the order of the messages."
            ) from None


def _refuse(reason: str) -> NoReturn:
    raise TemplateError(reason)
