import json
import math
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
import transformers

import support
import zoo
from support import FAMILIES, reference
from zoo.run.drafts import Drafts

PROMPTS = ["a", "Once upon a time there", "so so", "Héllo, ${x}: [a]?"]


def load(**settings):
    return zoo.load("reference", precision="fp32", backend="cpu", **settings)


def expected_reply(model, prompt, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained("reference")
    ids = torch.tensor([tokenizer.backend_tokenizer.encode(prompt).ids])
    new = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=20, do_sample=False, **options)[
        0, ids.shape[1] :
    ]
    return tokenizer.decode(new, skip_special_tokens=True)


def ascii_reference(family):
    """A model whose whole vocabulary is printable, so that equal text means equal tokens."""
    model = reference(family, "lm", vocab_size=95)
    tokens = json.loads(Path("reference/tokenizer.json").read_text())
    tokens["model"]["vocab"] = {token: index for token, index in tokens["model"]["vocab"].items() if index < 95}
    Path("reference/tokenizer.json").write_text(json.dumps(tokens))
    return model


@pytest.mark.parametrize("family", [family for family, (causal, _) in FAMILIES.items() if causal])
def test_greedy_batches_equal_transformers_on_each_prompt_alone(family):
    model = ascii_reference(family)
    # A second end token, taken from the first reply, makes rows finish at different times.
    ends = [0, ord(expected_reply(model, PROMPTS[0])[6]) - 32]
    support.edit_json("reference/generation_config.json", eos_token_id=ends)
    expected = [expected_reply(model, prompt, eos_token_id=ends).removesuffix(chr(ends[1] + 32)) for prompt in PROMPTS]
    assert len(expected[0]) <= 6
    assert load().generate(PROMPTS, max_new_tokens=20, batch_size=3) == expected


@pytest.mark.parametrize("family", ["gpt2", "llama", "mistral"])
@pytest.mark.parametrize("right", [0, 2, 5])
def test_guessed_tokens_spare_passes_and_never_change_the_reply(family, right, monkeypatch):
    theirs, model, prompt = ascii_reference(family), load(), PROMPTS[1]
    monkeypatch.setattr("zoo.run.generate._end_tokens", lambda job: set())
    tokenizer = model._job.tokenizer.backend
    ids = tokenizer.encode(prompt).ids
    for _ in range(20):
        ids.append(theirs(torch.tensor([ids])).logits[0, -1].argmax().item())
    expected = tokenizer.decode(ids[-20:])

    def guess(drafts):
        """So many right tokens, then a wrong one, and then one that would be right."""
        ahead = ids[len(drafts._tokens) :][: right + 2]
        return [(token + (place == right)) % 95 for place, token in enumerate(ahead)]

    monkeypatch.setattr(Drafts, "guess", guess)
    executor = model._job.executor
    monkeypatch.setattr(executor, "read_out", Mock(wraps=executor.read_out))
    assert model.generate(prompt, max_new_tokens=20) == [expected]
    assert executor.read_out.call_count == 1 + math.ceil(19 / (right + 1))


def test_a_guess_is_what_followed_the_longest_run_seen_before():
    assert Drafts([1, 2, 3]).guess() == []
    assert Drafts([1, 2, 3, 4, 5, 9, 2, 8, 1, 2]).guess() == [3, 4, 5]
    assert Drafts([7, 1, 2, 1, 2, 1]).guess() == [2, 1, 2, 1, 2]


def test_streaming_holds_back_a_stop_text():
    whole = expected_reply(ascii_reference("qwen3"), PROMPTS[1])
    stop, model = max((whole[start : start + 3] for start in range(len(whole) - 2)), key=whole.index), load()
    pieces = list(model.stream(PROMPTS[1], max_new_tokens=20, stop=[stop, whole[2:4] + "never"]))
    assert "".join(pieces) == whole[: whole.index(stop)]
    assert len(pieces) > 2


@pytest.mark.parametrize(
    "options", [{"temperature": 0.7}, {"temperature": 1.0, "top_k": 3}, {"temperature": 1.5, "top_p": 0.3}]
)
def test_samples_follow_the_distribution_whatever_the_batch_size(options):
    model = ascii_reference("gpt2")
    ids = torch.tensor([[ord("a") - 32]])
    scores = model.generate(
        ids,
        max_new_tokens=1,
        do_sample=True,
        output_scores=True,
        return_dict_in_generate=True,
        **{"top_k": 0} | options,
    ).scores[0]
    ours = load()
    replies = ours.generate(["a"] * 2000, max_new_tokens=1, batch_size=2000, **options)
    counts = Counter(ord(reply) - 32 if reply else 0 for reply in replies)
    shares = torch.tensor([counts[token] / 2000 for token in range(95)])
    torch.testing.assert_close(shares, scores.softmax(1)[0], atol=0.03, rtol=0)
    assert not shares[scores[0].isinf()].any()
    assert ours.generate(["a"] * 5, max_new_tokens=1, batch_size=2, **options) == replies[:5]
    assert load(seed=1).generate(["a"] * 30, max_new_tokens=1, **options) != replies[:30]


def test_a_tuned_model_replies_and_stops_through_every_interface():
    rows = [{"prompt": "Héllo, ${x}: [a]?", "response": "Grüß dich"}, {"prompt": "Bye", "response": "So long"}]
    settings = {"train": {"max_steps": 80}, "optimizer": {"lr": 5e-3}, "out": Path("out")}
    zoo.train(model="llama-tiny", head="sft", data={"train": support.write_rows(rows)}, **settings)
    model, replies = zoo.load("out/model"), [row["response"] for row in rows]
    assert model.generate([row["prompt"] for row in rows]) == replies
    assert model.generate([{"role": "user", "content": "Bye"}]) == ["So long"]
    assert [row["text"] for row in model.predict("rows.jsonl")] == replies
    assert support.command("generate", "checkpoint=out/model", "--prompt", rows[0]["prompt"]).stdout == "Grüß dich\n"


def test_limits_are_named():
    reference("gpt2", "lm")
    with pytest.raises(zoo.ZooError, match="Prompt 2 has 300 tokens"):
        load().generate(["a", "a" * 300])
    with pytest.raises(zoo.ZooError, match=r"Did you mean 'generate\.top_k'"):
        load().generate("a", topk=3)
    reference("gpt2", "classify")
    with pytest.raises(zoo.ZooError, match="head=classify cannot generate"):
        load().generate("a")
