"""Builds a `tokenizers` tokenizer from whichever files a checkpoint has."""

import json
from collections.abc import Mapping
from typing import Any, get_args

import tokenizers
from tokenizers import (
    AddedToken,
    BertWordPieceTokenizer,
    ByteLevelBPETokenizer,
    decoders,
    models,
    pre_tokenizers,
    processors,
)
from tokenizers.implementations.base_tokenizer import BaseTokenizer

from zoo.config.run import TokenRole

# The roles that a tokenizer's files often leave unsaid.
USUAL_ROLES = {
    "[PAD]": ["pad_token"],
    "[UNK]": ["unk_token"],
    "[CLS]": ["cls_token"],
    "[SEP]": ["sep_token"],
    "[MASK]": ["mask_token"],
    "<pad>": ["pad_token"],
    "<unk>": ["unk_token"],
    "<mask>": ["mask_token"],
    "<s>": ["bos_token"],
    "</s>": ["eos_token"],
    "<|endoftext|>": ["bos_token", "eos_token", "unk_token"],
}


def read_settings(files: Mapping[str, str]) -> dict[str, Any]:
    """The content of tokenizer_config.json, with each special token as plain text."""
    settings = json.loads(files.get("special_tokens_map.json", "{}")) | json.loads(
        files.get("tokenizer_config.json", "{}")
    )
    template = files.get("chat_template.jinja") or settings.pop("chat_template", None)
    if isinstance(template, list):
        template = next((item["template"] for item in template if item["name"] == "default"), None)
    settings = {
        key: v["content"] if key.endswith("_token") and isinstance(v, dict) else v for key, v in settings.items()
    }
    settings["chat_template"] = template or None
    for key in ("chat_template", *get_args(TokenRole)):
        if not isinstance(settings.get(key), str | None):
            raise ValueError(f"its {key} is not text")
    return settings


def read_backend(files: Mapping[str, str], settings: Mapping[str, Any]) -> tokenizers.Tokenizer | None:
    if "tokenizer.json" in files:
        return tokenizers.Tokenizer.from_str(files["tokenizer.json"])
    kind = (settings.get("tokenizer_class") or "").removesuffix("Fast").removesuffix("Tokenizer")
    if "vocab.txt" in files and kind in ("", "Bert", "DistilBert"):
        built = _word_pieces(files, settings)
    elif "vocab.json" in files and "merges.txt" in files and kind in ("", "GPT2", "Roberta"):
        built = _byte_pairs(files, settings)
    elif kind:
        raise ValueError(f"a {kind} tokenizer needs its tokenizer.json")
    else:
        return None
    details = settings.get("added_tokens_decoder", {})
    added = {index: {"content": token} for token, index in json.loads(files.get("added_tokens.json", "{}")).items()}
    added |= {int(index): token for index, token in details.items()}
    new = [token for _, token in sorted(added.items()) if details or built.token_to_id(token["content"]) is None]
    built.add_tokens([AddedToken(**token) for token in new])
    return tokenizers.Tokenizer.from_str(built.to_str())


def byte_backend(*, causal: bool) -> tokenizers.Tokenizer:
    """A token for each byte, for models that start with no tokenizer of their own."""
    special = ["<|endoftext|>"] if causal else ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    ids = {token: index for index, token in enumerate([*special, *sorted(pre_tokenizers.ByteLevel.alphabet())])}
    backend = tokenizers.Tokenizer(models.BPE(ids, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(special)
    if not causal:
        backend.post_processor = processors.BertProcessing(("[SEP]", ids["[SEP]"]), ("[CLS]", ids["[CLS]"]))
    return backend


def _word_pieces(files: Mapping[str, str], settings: Mapping[str, Any]) -> BaseTokenizer:
    words = files["vocab.txt"].removesuffix("\n").split("\n")
    return BertWordPieceTokenizer(
        {word: index for index, word in enumerate(words)},
        lowercase=settings.get("do_lower_case", True),
        strip_accents=settings.get("strip_accents"),
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
    )


def _byte_pairs(files: Mapping[str, str], settings: Mapping[str, Any]) -> BaseTokenizer:
    ids, prefix_space = json.loads(files["vocab.json"]), settings.get("add_prefix_space", False)
    lines = [line for line in files["merges.txt"].split("\n") if line and not line.startswith("#version")]
    built = ByteLevelBPETokenizer(ids, [(left, right) for left, right in map(str.split, lines)], prefix_space)
    roberta = {"<s>", "</s>", "<mask>"} <= ids.keys() and not str(settings.get("tokenizer_class")).startswith("GPT2")
    special = ["<s>", "</s>", "<pad>", "<unk>", "<mask>"] if roberta else ["<|endoftext|>"]
    built.add_special_tokens([AddedToken(token, lstrip=token == "<mask>") for token in special if token in ids])
    if roberta:
        frame = ("</s>", ids["</s>"]), ("<s>", ids["<s>"])
        built.post_processor = processors.RobertaProcessing(*frame, add_prefix_space=prefix_space)
    return built
