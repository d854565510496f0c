"""The tokenizer that a checkpoint ships, on the `tokenizers` library."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from itertools import groupby, tee
from operator import itemgetter
from typing import Any, Self, get_args

import numpy as np
import tokenizers

from zoo.config.run import TokenRole
from zoo.data.cutting import pieces
from zoo.data.encoding import BATCH_CHARACTERS, batches, ids_of
from zoo.data.frame import Frame
from zoo.data.table import Example
from zoo.data.text import TextFile
from zoo.data.tokenizer_files import USUAL_ROLES, byte_backend, read_backend, read_settings
from zoo.errors import ZooError

# Stands in for the text before a piece, since some tokenizers treat the start of a text differently.
_LEAD = "a"
# Some faults in a tokenizer's files show only in use, such as having no token for an unknown character.
_PROBE = "a \U0010fffd"


class Tokenizer:
    """`backend` is None for a checkpoint without tokenizer files, which can still take ready token ids."""

    def __init__(self, backend: tokenizers.Tokenizer | None, settings: Mapping[str, Any], origin: str = "") -> None:
        """`origin` is a digest of the files that `backend` was built from."""
        self._backend, self._origin = backend, origin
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
            origin = sha256("\0".join(f"{name}\0{files[name]}" for name in sorted(files)).encode())
            if (backend := read_backend(files, settings)) is not None:
                backend.encode(_PROBE, _PROBE)
            return cls(backend, settings, origin.hexdigest())
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # The library raises plain Exception, or panics.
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

    def identity(self) -> object:
        """A JSON value that differs whenever the ids of some text could."""
        if self._backend is None:
            return None
        added = repr(sorted(self._backend.get_added_tokens_decoder().items()))
        return [self._origin or self._backend.to_str(), added, self.special, self.chat_template, tokenizers.__version__]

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
        frame = self.frame(len(columns))
        room = frame.room(max_length)
        # All columns share one stream, since the texts of a pair have many words in common.
        ids = ids_of(
            self.backend, (self.opening(text, max_length) for row in zip(*columns, strict=True) for text in row)
        )
        yield from (frame.example(texts, room) for texts in zip(*[ids] * len(columns), strict=True))

    def opening(self, text: str, tokens: int) -> str:
        """A very long text up to a point that lies past so many tokens, and any other whole."""
        if len(text) <= BATCH_CHARACTERS:
            return text
        end = found = 0
        for piece, _ in pieces([text]):
            if found > 2 * tokens:
                break
            end, found = end + len(piece), found + len(self.backend.encode(piece, add_special_tokens=False))
        return text[:end]

    def encodings(
        self, rows: Iterable[Any], *, special: bool = False, offsets: bool = False
    ) -> Iterator[tokenizers.Encoding]:
        """A row is a text or a pair of texts."""
        encode = self.backend.encode_batch if offsets else self.backend.encode_batch_fast
        for batch in batches(rows):
            if len(batch) == 1 and isinstance(batch[0], str):  # Waking the library's threads would take longer.
                yield self.backend.encode(batch[0], add_special_tokens=special)
            else:
                yield from encode(batch, add_special_tokens=special)

    def encode_documents(self, documents: Sequence[Any]) -> Iterator[np.ndarray]:
        """The ids of texts of any length, with no special tokens."""
        return (np.concatenate(list(runs)) for runs in self.stream_documents(documents))

    def stream_documents(self, documents: Sequence[Any]) -> Iterator[Iterator[np.ndarray]]:
        """The same in runs of ids, each to be used up before the next document's, so that no document is held whole."""
        if documents and isinstance(documents[0], np.ndarray):
            return (iter([ids]) for ids in documents)
        cut, texts = tee(
            (index, piece, follows)
            for index, document in enumerate(documents)
            for piece, follows in pieces(document.chunks() if isinstance(document, TextFile) else [document])
        )
        lead = len(self.backend.encode(_LEAD, add_special_tokens=False))
        encoded = ids_of(self.backend, (_LEAD * follows + piece for _, piece, follows in texts))
        runs = ((index, ids[lead * follows :]) for (index, _, follows), ids in zip(cut, encoded, strict=True))
        return (map(itemgetter(1), group) for _, group in groupby(runs, itemgetter(0)))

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
