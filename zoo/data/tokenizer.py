"""The tokenizer that a checkpoint ships, on the `tokenizers` library."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self, get_args

import numpy as np
import tokenizers
from tokenizers import AddedToken, decoders, implementations, models, pre_tokenizers, processors

from zoo.config.run import TokenRole
from zoo.data.table import Example
from zoo.errors import ZooError

# Rows encoded at a time. The library's result objects are many times larger than the ids that are kept.
_BATCH = 2048
# Long documents are encoded in pieces, cut before a space between two letters, where no token spans the cut.
_PIECE_CHARACTERS = 4096
_WORD_BREAK = re.compile(r"(?<=[^\W\d_]) (?=[^\W\d_])")
# The roles that a tokenizer's files often leave unsaid.
_USUAL_ROLES = {
    "[PAD]": ["pad_token"],
    "[UNK]": ["unk_token"],
    "[CLS]": ["cls_token"],
    "[SEP]": ["sep_token"],
    "[MASK]": ["mask_token"],
    "<|endoftext|>": ["bos_token", "eos_token", "unk_token"],
}


class Tokenizer:
    """`backend` is None for a checkpoint without tokenizer files, which can still take ready token ids."""

    def __init__(self, backend: tokenizers.Tokenizer | None, settings: Mapping[str, Any]) -> None:
        self._backend = backend
        self._settings = dict(settings)
        if backend is not None:
            backend.no_padding()
            backend.no_truncation()
            for token in backend.get_added_tokens_decoder().values():
                for role in _USUAL_ROLES.get(token.content, []):
                    self._settings.setdefault(role, token.content)

    @classmethod
    def from_files(cls, files: Mapping[str, str]) -> Self:
        try:
            settings = json.loads(files.get("special_tokens_map.json", "{}"))
            settings |= json.loads(files.get("tokenizer_config.json", "{}"))
            return cls(_load(files, settings), settings)
        except Exception as error:  # The library raises plain Exception.
            raise ZooError(
                f"Cannot read the tokenizer's files ({error}). Fetch them again, or set tokenizer=."
            ) from None

    @classmethod
    def of_bytes(cls, *, causal: bool) -> Self:
        """A token for each byte, for models that start with no tokenizer of their own."""
        special = ["<|endoftext|>"] if causal else ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        vocabulary = {
            token: index for index, token in enumerate([*special, *sorted(pre_tokenizers.ByteLevel.alphabet())])
        }
        backend = tokenizers.Tokenizer(models.BPE(vocabulary, []))
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        backend.add_special_tokens(special)
        if not causal:
            backend.post_processor = processors.BertProcessing(
                ("[SEP]", vocabulary["[SEP]"]), ("[CLS]", vocabulary["[CLS]"])
            )
        return cls(backend, {})

    @property
    def backend(self) -> tokenizers.Tokenizer:
        if self._backend is None:
            raise ZooError("The checkpoint has no tokenizer files. Set tokenizer= to a folder or hub id that has them.")
        return self._backend

    @property
    def size(self) -> int:
        """One more than the highest id."""
        return 0 if self._backend is None else self._backend.get_vocab_size()

    def token_id(self, role: TokenRole) -> int | None:
        token = self._settings.get(role)
        if token is None or self._backend is None:
            return None
        return self._backend.token_to_id(token["content"] if isinstance(token, dict) else token)

    def add_special(self, tokens: Mapping[TokenRole, str]) -> None:
        """Tokens that the vocabulary lacks take the next ids, in order."""
        if tokens:
            self.backend.add_special_tokens(list(tokens.values()))
            self._settings.update(tokens.items())

    def encode(self, columns: Sequence[Sequence[Any]], max_length: int) -> Iterator[Example]:
        """One column of texts, or two, with the tokenizer's own special tokens. The longer text is cut first."""
        if isinstance(columns[0][0], np.ndarray):
            yield from (Example(ids[:max_length], truncated=len(ids) > max_length) for ids in columns[0])
            return
        if max_length < (least := self.backend.num_special_tokens_to_add(len(columns) == 2) + len(columns)):
            raise ZooError(f"data.max_length={max_length} leaves no room for text. Set it to {least} or more.")
        rows = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
        for row, encoding in zip(rows, self.encodings(rows), strict=True):
            if truncated := len(encoding) > max_length:
                self.backend.enable_truncation(max_length)
                [encoding] = self.backend.encode_batch_fast([row])
                self.backend.no_truncation()
            segments = np.array(encoding.type_ids, np.int8) if len(columns) == 2 else None
            yield Example(np.array(encoding.ids, np.int32), segments, truncated=truncated)

    def encodings(self, rows: Sequence[Any], *, special: bool = True) -> Iterator[tokenizers.Encoding]:
        for start in range(0, len(rows), _BATCH):
            yield from self.backend.encode_batch_fast(rows[start : start + _BATCH], add_special_tokens=special)

    def encode_documents(self, documents: Sequence[Any]) -> Iterator[np.ndarray]:
        """The ids of texts of any length, with no special tokens."""
        if isinstance(documents[0], np.ndarray):
            yield from documents
            return
        pieces = [list(_pieces(document)) for document in documents]
        encodings = self.encodings([piece for document in pieces for piece in document], special=False)
        for document in pieces:
            yield np.concatenate([np.array(next(encodings).ids, np.int32) for _ in document])

    def files(self) -> dict[str, str]:
        """Files from which transformers builds this very tokenizer, whatever the model's family."""
        if self._backend is None:
            return {}
        kept = (*get_args(TokenRole), "chat_template", "model_max_length", "padding_side")
        has_segments = (
            any(self._backend.encode("a", "b").type_ids) and self._backend.num_special_tokens_to_add(True) > 0
        )
        settings = {
            **{key: self._settings[key] for key in kept if key in self._settings},
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", *(["token_type_ids"] if has_segments else []), "attention_mask"],
        }
        return {"tokenizer.json": self._backend.to_str(), "tokenizer_config.json": json.dumps(settings, indent=2)}


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while cut := _WORD_BREAK.search(text, start + _PIECE_CHARACTERS):
        yield text[start : cut.start()]
        start = cut.start()
    yield text[start:]


def _load(files: Mapping[str, str], settings: Mapping[str, Any]) -> tokenizers.Tokenizer | None:
    if "tokenizer.json" in files:
        return tokenizers.Tokenizer.from_str(files["tokenizer.json"])
    if "vocab.txt" in files:
        words = files["vocab.txt"].removesuffix("\n").split("\n")
        built = implementations.BertWordPieceTokenizer(
            {word: index for index, word in enumerate(words)},
            lowercase=settings.get("do_lower_case", True),
            strip_accents=settings.get("strip_accents"),
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        )
    elif "vocab.json" in files and "merges.txt" in files:
        lines = [line for line in files["merges.txt"].split("\n") if line and not line.startswith("#version")]
        built = implementations.ByteLevelBPETokenizer(
            json.loads(files["vocab.json"]),
            [tuple(line.split(" ")) for line in lines],
            add_prefix_space=settings.get("add_prefix_space", False),
        )
        built.add_special_tokens([token for token in _USUAL_ROLES if built.token_to_id(token) is not None])
    else:
        return None
    added = json.loads(files.get("added_tokens.json", "{}"))
    details = {token["content"]: token for token in settings.get("added_tokens_decoder", {}).values()}
    added |= {token["content"]: int(index) for index, token in settings.get("added_tokens_decoder", {}).items()}
    built.add_tokens([AddedToken(**details.get(token, {"content": token})) for token in sorted(added, key=added.get)])
    return tokenizers.Tokenizer.from_str(built.to_str())
