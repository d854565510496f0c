"""Real tokenizers, against transformers. They are fetched from the hub, and skipped where it cannot be reached."""

import pytest
import tokenizers
import transformers
from hypothesis import given
from hypothesis import strategies as st

from support import REGISTRY
from zoo.checkpoint import read_companions
from zoo.checkpoint.sources import locate
from zoo.data import Prompt, Tokenizer
from zoo.data.encoding import goes_by_word
from zoo.errors import ZooError

TEXTS = ["Héllo,  WORLD!\n\n it's 3.14 [MASK] <|endoftext|> 你好 🙂", " leading space", "word " * 40]


def files_of(hub_id, without=None):
    try:
        files = read_companions(locate(hub_id, REGISTRY, weights=False))
    except ZooError as error:
        pytest.skip(str(error))
    return {name: text for name, text in files.items() if name != without}


@pytest.mark.parametrize("without", [None, "tokenizer.json"])
@pytest.mark.parametrize(
    "hub_id", ["google-bert/bert-base-uncased", "openai-community/gpt2", "FacebookAI/roberta-base"]
)
def test_ids_equal_those_of_transformers_also_after_saving(hub_id, without, tmp_path):
    ours = Tokenizer.from_files(files_of(hub_id, without))
    for name, text in ours.files().items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    for source in (locate(hub_id, REGISTRY, weights=False), tmp_path):
        theirs = transformers.AutoTokenizer.from_pretrained(source)
        for columns in ([TEXTS], [TEXTS, TEXTS[::-1]]):
            expected = theirs(*columns, truncation=True, max_length=33)
            assert [example.ids.tolist() for example in ours.encode(columns, 33)] == expected["input_ids"]
        assert ours.token_id("pad_token") == theirs.pad_token_id


BITS = ["a", "The", "é", "e\u0301", "Σ", "好", "12", "'s", "'", ".", "🙂", "<s>", "<mask>", "[SEP]", "<|endoftext|>"]
BITS += [" "] * 8 + ["  ", "\n", "\r\n", "\t", "\xa0", "\u2000", "\u3000", "\x1c", "\x85", "\u200b", "\x00"]
ODD_TEXTS = st.lists(st.lists(st.sampled_from(BITS), max_size=14).map("".join), min_size=8, max_size=8)


def with_prefix_space(backend):
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=True)


def like_modernbert(backend):
    backend.normalizer = tokenizers.normalizers.NFC()
    backend.add_tokens(["  ", "   "])


def without_a_pattern(backend):
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)


@pytest.mark.parametrize(
    ("hub_id", "change", "by_word"),
    [
        ("google-bert/bert-base-uncased", None, True),
        ("FacebookAI/roberta-base", None, True),
        ("HuggingFaceTB/SmolLM2-135M", None, True),
        ("openai-community/gpt2", with_prefix_space, True),
        ("openai-community/gpt2", like_modernbert, True),
        ("openai-community/gpt2", without_a_pattern, False),
        ("openai-community/gpt2", lambda backend: backend.add_tokens([tokenizers.AddedToken("a", rstrip=True)]), False),
        ("google-bert/bert-base-uncased", lambda backend: backend.add_tokens(["a\ta"]), False),
    ],
)
def test_word_by_word_gives_the_ids_of_whole_texts(hub_id, change, by_word):
    ours = Tokenizer.from_files(files_of(hub_id))
    if change:
        change(ours.backend)
    assert goes_by_word(ours.backend) == by_word

    @given(ODD_TEXTS, ODD_TEXTS, st.integers(6, 40))
    def check(first, second, length):
        for columns, rows in (([first], first), ([first, second], list(zip(first, second, strict=True)))):
            found, whole = list(ours.encode(columns, length)), ours.backend.encode_batch(rows)
            ours.backend.enable_truncation(length)
            cut = ours.backend.encode_batch(rows)
            ours.backend.no_truncation()
            assert [example.truncated for example in found] == [len(each) > length for each in whole]
            assert [example.ids.tolist() for example in found] == [each.ids for each in cut]
        assert [example.segments.tolist() for example in found] == [each.type_ids for each in cut]

    check()


def test_a_vocabulary_needs_no_letters():
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({"0": 0, "1": 1}, []))
    [example] = Tokenizer(backend, {}).encode([["011"], ["10"]], 4)
    assert (example.ids.tolist(), example.segments.tolist()) == ([0, 1, 1, 0], [0, 0, 1, 1])


def test_a_long_document_gets_the_ids_of_one_pass(shared):
    ours = Tokenizer.from_files(files_of("openai-community/gpt2"))
    text = (shared / "data/shakespeare/input.txt").read_text()[:100_000]
    [ids] = ours.encode_documents([text])
    assert ids.tolist() == ours.backend.encode(text).ids


def test_pieces_of_a_document_do_not_each_start_like_a_text():
    """Llama 2's tokenizer puts a space before whatever it is given."""
    text = "ab ba\n好，好。" * 2000  # noqa: RUF001
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(sorted({*text, "▁"}))}, []))
    normalizers = tokenizers.normalizers
    backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    [ids] = Tokenizer(backend, {}).encode_documents([text])
    assert ids.tolist() == backend.encode(text).ids


def test_a_very_long_row_is_cut_as_a_short_one_is():
    ours = Tokenizer.from_files(files_of("google-bert/bert-base-uncased"))
    short, long = ours.encode([["some words " * 50, "some words " * 50_000], ["why?"] * 2], 33)
    assert (long.ids.tolist(), long.truncated) == (short.ids.tolist(), True)


def test_the_mnli_prompt_keeps_its_closing_token():
    ours = Tokenizer.from_files(files_of("openai-community/gpt2"))
    ours.add_special({"pad_token": "<|pad|>", "sep_token": "<|sep|>", "cls_token": "<|cls|>"})
    assert (ours.token_id("pad_token"), ours.size) == (50257, 50260)
    short, long = "A {text_pair}", "many words " * 20
    few, many = ours.backend.encode(short).ids, ours.backend.encode(long).ids
    prompt = Prompt("{text}<|sep|>{text_pair}<|cls|>")
    examples = list(prompt.encode(ours, [[short, short, long, long], [short, long, short, long]], 20))
    assert [example.ids.tolist() for example in examples] == [
        [*few, 50258, *few, 50259],
        [*few, 50258, *many[: 18 - len(few)], 50259],
        [*many[: 18 - len(few)], 50258, *few, 50259],
        [*many[:9], 50258, *many[:9], 50259],
    ]
    assert [example.truncated for example in examples] == [False, True, True, True]
