"""The tokenizer that a checkpoint ships, on the `tokenizers` library."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self, get_args

import numpy as np
import tokenizers

from zoo.config.run import TokenRole
from zoo.data.table import Example
from zoo.data.tokenizer_files import USUAL_ROLES, byte_backend, read_backend, read_settings
from zoo.errors import ZooError

# Rows encoded at a time. The library's result objects are many times larger than the ids that are kept.
_BATCH = 512
# Long documents are encoded in pieces, cut before a space between two letters, where no token spans the cut.
_PIECE_CHARACTERS = 4096
_WORD_BREAK = re.compile(r"(?<=[^\W\d_]) (?=[^\W\d_])")


class Frame:
    """The special tokens that a tokenizer puts around one text, or two. It lays out ids that are already cut to fit."""

    def __init__(self, backend: tokenizers.Tokenizer, texts: int) -> None:
        sample = backend.encode("a", "a" if texts == 2 else None)
        # Each is a special token's id or a text's number, with its segment.
        self._slots: list[tuple[int, int | None, int]] = []
        for token, text, segment in zip(sample.ids, sample.sequence_ids, sample.type_ids, strict=True):
            if text is None or not self._slots or self._slots[-1][1] != text:
                self._slots.append((token, text, segment))
        self.size = len(self._slots) - texts

    def room(self, max_length: int) -> int:
        """The tokens left for text."""
        if max_length < len(self._slots):
            raise ZooError(
                f"data.max_length={max_length} leaves no room for text. Set it to {len(self._slots)} or more."
            )
        return max_length - self.size

    def around(self, *texts: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """The ids, their segments, and the position at which the last text starts."""
        parts = [[token] if text is None else texts[text] for token, text, _ in self._slots]
        lengths = [len(part) for part in parts]
        last = [text for _, text, _ in self._slots].index(len(texts) - 1)
        segments = np.repeat([segment for *_, segment in self._slots], lengths).astype(np.int8)
        return np.concatenate(parts, dtype=np.int32), segments, sum(lengths[:last])


class Tokenizer:
    """`backend` is None for a checkpoint without tokenizer files, which can still take ready token ids."""

    def __init__(self, backend: tokenizers.Tokenizer | None, settings: Mapping[str, Any]) -> None:
        self._backend = backend
        self.chat_template: str | None = settings.get("chat_template")
        self.special: dict[str, str] = {role: settings[role] for role in get_args(TokenRole) if settings.get(role)}
        if backend is not None:
            backend.no_padding()
            backend.no_truncation()
            for token in backend.get_added_tokens_decoder().values():
                self.special |= {
                    role: token.content
                    for role in USUAL_ROLES.get(token.content, [])
                    if role not in {*settings, *self.special}
                }

    @classmethod
    def from_files(cls, files: Mapping[str, str]) -> Self:
        try:
            settings = read_settings(files)
            return cls(read_backend(files, settings), settings)
        except Exception as error:  # The library raises plain Exception.
            raise ZooError(f"Cannot read the tokenizer ({error}). Fetch its files again, or set tokenizer=.") from None

    @classmethod
    def of_bytes(cls, *, causal: bool) -> Self:
        return cls(byte_backend(causal=causal), {})

    @property
    def backend(self) -> tokenizers.Tokenizer:
        if self._backend is None:
            raise ZooError("The model has no tokenizer. Set tokenizer= to a folder or hub id that has one.")
        return self._backend

    @property
    def size(self) -> int:
        return 0 if self._backend is None else self._backend.get_vocab_size()

    def token_id(self, role: TokenRole) -> int | None:
        return (
            None if role not in self.special or self._backend is None else self._backend.token_to_id(self.special[role])
        )

    def add_special(self, tokens: Mapping[TokenRole, str]) -> None:
        """Tokens that the vocabulary lacks take the next ids, in order."""
        if tokens:
            self.backend.add_special_tokens(list(tokens.values()))
            self.special.update(tokens.items())

    @cached_property
    def markers(self) -> dict[int, str]:
        """Every special token by id, with or without a role."""
        return {
            index: token.content for index, token in self.backend.get_added_tokens_decoder().items() if token.special
        }

    def frame(self, texts: int) -> Frame:
        return Frame(self.backend, texts)

    def encode(self, columns: Sequence[Sequence[Any]], max_length: int) -> Iterator[Example]:
        """One column of texts, or two, with the tokenizer's own special tokens. The longer text is cut first."""
        if isinstance(columns[0][0], np.ndarray):
            yield from (Example(ids[:max_length], truncated=len(ids) > max_length) for ids in columns[0])
            return
        self.frame(len(columns)).room(max_length)
        rows = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
        for row, encoding in zip(rows, self.encodings(rows, special=True), strict=True):
            if truncated := len(encoding) > max_length:
                self.backend.enable_truncation(max_length)
                [encoding] = self.backend.encode_batch_fast([row])
                self.backend.no_truncation()
            segments = np.array(encoding.type_ids, np.int8) if len(columns) == 2 else None
            yield Example(np.array(encoding.ids, np.int32), segments, truncated=truncated)

    def encodings(
        self, rows: Sequence[Any], *, special: bool = False, offsets: bool = False
    ) -> Iterator[tokenizers.Encoding]:
        encode = self.backend.encode_batch if offsets else self.backend.encode_batch_fast
        for start in range(0, len(rows), _BATCH):
            yield from encode(rows[start : start + _BATCH], add_special_tokens=special)

    def encode_documents(self, documents: Sequence[Any]) -> Iterator[np.ndarray]:
        """The ids of texts of any length, with no special tokens."""
        if isinstance(documents[0], np.ndarray):
            yield from documents
            return
        pieces = [list(_pieces(document)) for document in documents]
        encodings = self.encodings([piece for document in pieces for piece in document])
        for document in pieces:
            yield np.concatenate([np.array(next(encodings).ids, np.int32) for _ in document])

    def files(self) -> dict[str, str]:
        """Files from which transformers builds this very tokenizer, whatever the model's family."""
        if self._backend is None:
            return {}
        pair = self._backend.encode("a", "a")
        has_segments = any(pair.type_ids) and any(pair.special_tokens_mask)
        settings = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", *(["token_type_ids"] if has_segments else []), "attention_mask"],
            **self.special,
        }
        files = {"tokenizer.json": self._backend.to_str(), "tokenizer_config.json": json.dumps(settings, indent=2)}
        return files | ({"chat_template.jinja": self.chat_template} if self.chat_template else {})


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while cut := _WORD_BREAK.search(text, start + _PIECE_CHARACTERS):
        yield text[start : cut.start()]
        start = cut.start()
    yield text[start:]
