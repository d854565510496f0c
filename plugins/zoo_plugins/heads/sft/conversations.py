"""Conversations from a column of messages, or from columns of prompts and responses."""

from collections.abc import Iterator

from zoo.data import Columns, Message, Table

_PROMPTS = ("messages", "conversations", "conversation", "prompt", "instruction", "question", "input", "text")
_RESPONSES = ("response", "completion", "output", "answer")
# ShareGPT's names for the roles.
_ROLES = {"human": "user", "gpt": "assistant"}


def conversations(table: Table, columns: Columns, *, labelled: bool) -> Iterator[list[Message]]:
    """Unlabelled ones end before the assistant's turn. A context follows its prompt, after an empty line."""
    first = columns.named(table, "text", _PROMPTS)
    if isinstance(table.columns[first][0], list):
        for row in range(len(table)):
            messages = _messages(table, row, first)
            yield messages if labelled or messages[-1]["role"] != "assistant" else messages[:-1]
        return
    context = columns.named(
        table, "text_pair", [name for name in ("context", "input") if name != first.lower()], required=False
    )
    responses = table.texts(columns.named(table, "label", _RESPONSES)) if labelled else None
    for row, prompt in enumerate(table.texts(first)):
        extra = table.columns[context][row] if context else None
        messages = [{"role": "user", "content": f"{prompt}\n\n{extra}" if extra else prompt}]
        yield [*messages, *([{"role": "assistant", "content": responses[row]}] if responses else [])]


def _messages(table: Table, row: int, column: str) -> list[Message]:
    items = table.columns[column][row]
    messages: list[Message] = []
    for item in items if isinstance(items, list) and items else [None]:
        fields = item if isinstance(item, dict) else {}
        role, content = fields.get("role", fields.get("from")), fields.get("content", fields.get("value"))
        if not (isinstance(role, str) and isinstance(content, str)):
            raise table.error(
                row, f"{column!r} is not a list of messages. Give each a `role` and a `content`, as text."
            )
        messages.append({**fields, "role": _ROLES.get(role.lower(), role.lower()), "content": content})
    return messages
