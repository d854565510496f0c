"""The tokenizer as llama.cpp's metadata, and back. It has byte-level BPE by named rules, and SentencePiece's."""

import json
from collections.abc import Mapping
from typing import Any, Literal

import tokenizers
from gguf import TokenType
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers, processors

from zoo.api import ZooError
from zoo.data import Tokenizer

_PREFIX, _TEMPLATE = "tokenizer.ggml.", "tokenizer.chat_template"
_ROLES: dict[Literal["bos_token", "eos_token", "unk_token", "pad_token"], str] = {
    "bos_token": "bos_token_id",
    "eos_token": "eos_token_id",
    "unk_token": "unknown_token_id",
    "pad_token": "padding_token_id",
}
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
# llama.cpp's name for a way of cutting text -> the steps before the bytes, and whether GPT-2's pattern follows.
_RULES: dict[str, tuple[list[pre_tokenizers.PreTokenizer], bool]] = {
    "gpt-2": ([], True),
    "smollm": ([pre_tokenizers.Digits(individual_digits=True)], True),
    "llama-bpe": ([pre_tokenizers.Split(tokenizers.Regex(_WORDS % r"\p{N}{1,3}"), "isolated")], False),
    "qwen2": ([pre_tokenizers.Split(tokenizers.Regex(_WORDS % r"\p{N}"), "isolated")], False),
}
# llama.cpp needs at least one merge. No byte is spelled like this, so it never applies.
_NO_MERGE = "\u2603 \u2603"


def metadata_of(files: Mapping[str, str], vocab_size: int) -> dict[str, Any]:
    tokenizer = Tokenizer.from_files(files)
    if not tokenizer.size:
        return {f"{_PREFIX}model": "none"}
    backend = tokenizer.backend
    content, added = json.loads(backend.to_str()), backend.get_added_tokens_decoder()
    spelled = {index: token for token, index in backend.get_vocab().items()}
    if max(spelled) >= vocab_size:
        raise ZooError(f"The tokenizer has {max(spelled) + 1} tokens, but the model only {vocab_size}. Use its own.")
    tokens = [spelled.get(index, f"[PAD{index}]") for index in range(vocab_size)]
    types = [TokenType.NORMAL if index in spelled else TokenType.UNUSED for index in range(vocab_size)]
    for index, token in added.items():
        types[index] = TokenType.CONTROL if token.special else TokenType.USER_DEFINED

    merges = content["model"].get("merges", [])
    values: dict[str, Any]
    if content["model"]["type"] == "BPE" and content["model"]["byte_fallback"]:
        # SentencePiece merges first what makes the piece with the highest score.
        ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
        front = backend.encode("a", add_special_tokens=False).tokens[0].startswith("▁")
        scores = [-float(ranks.get(token, len(merges))) for token in tokens]
        values = {"model": "llama", "scores": scores, "add_space_prefix": front}
        for byte in range(256):
            if (place := backend.token_to_id(f"<0x{byte:02X}>")) is not None:
                types[place] = TokenType.BYTE
    else:
        values = {"model": "gpt2", "pre": _rule(content), "merges": [" ".join(pair) for pair in merges] or [_NO_MERGE]}
    values |= {key: id for role, key in _ROLES.items() if (id := tokenizer.token_id(role)) is not None}
    framed = backend.encode("a")
    for end, role in ((0, "bos"), (-1, "eos")):
        values[f"add_{role}_token"] = bool(framed.special_tokens_mask[end])
        values |= {f"{role}_token_id": framed.ids[end]} if framed.special_tokens_mask[end] else {}
    values |= {"tokens": tokens, "token_type": list(map(int, types))}
    template = {_TEMPLATE: tokenizer.chat_template} if tokenizer.chat_template else {}
    return {_PREFIX + key: value for key, value in values.items()} | template


def _cutter(rule: str) -> pre_tokenizers.PreTokenizer:
    steps, pattern = _RULES[rule]
    return pre_tokenizers.Sequence([*steps, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=pattern)])


def _rule(content: Mapping[str, Any]) -> str:
    def steps(cutter: Any) -> list[dict[str, Any]]:
        return [{**step, "trim_offsets": None} for step in cutter.get("pretokenizers", [cutter])]

    normalizer = content["normalizer"] or {}
    for rule in _RULES:
        same = steps(content["pre_tokenizer"] or {}) == steps(json.loads(_cutter(rule).__getstate__()))
        plain = not normalizer or normalizer.get("normalizers") == [] or (rule, normalizer["type"]) == ("qwen2", "NFC")
        if same and plain and content["model"]["type"] == "BPE":
            return rule
    raise ZooError(
        "The tokenizer cuts text by rules that zoo has no llama.cpp name for. It has those of GPT-2, SmolLM, Llama 3, "
        "Qwen2 and SentencePiece's BPE. Choose another format."
    )


def files_of(metadata: Mapping[str, Any]) -> dict[str, str] | None:
    """None for a tokenizer of another kind."""
    values = {key.removeprefix(_PREFIX): value for key, value in metadata.items() if key.startswith(_PREFIX)}
    kind, rule = values.get("model", "none"), values.get("pre")
    if kind in ("none", "no_vocab"):
        return {}
    tokens = values["tokens"]
    types = values.get("token_type") or [TokenType.NORMAL] * len(tokens)
    ids = {token: index for index, token in enumerate(tokens) if types[index] != TokenType.UNUSED}
    roles: dict[str, str] = {role: tokens[values[key]] for role, key in _ROLES.items() if key in values}
    if kind == "llama":
        backend = _sentence_pieces(ids, values, roles.get("unk_token"))
    elif kind == "gpt2" and rule in _RULES:
        merges = [tuple(merge.split(" ")) for merge in values["merges"] if merge != _NO_MERGE]
        backend = tokenizers.Tokenizer(_pairs(ids, merges, ignore_merges=rule == "llama-bpe"))
        backend.pre_tokenizer, backend.decoder = _cutter(rule), decoders.ByteLevel()
        if rule == "qwen2":
            backend.normalizer = normalizers.NFC()
    else:
        return None
    special = {TokenType.CONTROL: True, TokenType.UNKNOWN: True, TokenType.USER_DEFINED: False}
    backend.add_tokens(
        [AddedToken(t, special=special[types[i]], normalized=False) for t, i in ids.items() if types[i] in special]
    )
    opens, closes = values.get("add_bos_token", kind == "llama" or rule == "llama-bpe"), values.get("add_eos_token")
    frame = [*["bos_token"] * bool(opens), "$A", *["eos_token"] * bool(closes)]
    framing = [{"id": role, "ids": [ids[roles[role]]], "tokens": [roles[role]]} for role in frame if role != "$A"]
    if framing:
        backend.post_processor = processors.TemplateProcessing(single=frame, special_tokens=framing)
    return Tokenizer(backend, {**roles, "chat_template": metadata.get(_TEMPLATE)}).files()


def _pairs(ids: dict[str, int], merges: list[Any], **options: Any) -> models.BPE:
    if not all(len(pair) == 2 and all(part in ids for part in (*pair, "".join(pair))) for pair in merges):
        raise ValueError("a merge names a token that the vocabulary lacks")
    return models.BPE(ids, merges, **options)


def _sentence_pieces(ids: dict[str, int], values: Mapping[str, Any], unknown: str | None) -> tokenizers.Tokenizer:
    best_first = sorted(ids, key=lambda token: -values["scores"][ids[token]])
    cuts = ((token[:at], token[at:]) for token in best_first for at in range(1, min(len(token), 256)))
    merges = [(left, right) for left, right in cuts if left in ids and right in ids]
    backend = tokenizers.Tokenizer(_pairs(ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True))
    front = values.get("add_space_prefix", True)
    backend.normalizer = normalizers.Sequence([*[normalizers.Prepend("▁")] * front, normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", int(front))]
    backend.decoder = decoders.Sequence(steps)
    return backend
