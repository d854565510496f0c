from pathlib import Path

import pytest

from support import REGISTRY, config, job
from zoo.config.compose import launch
from zoo.config.recipes import recipe_text
from zoo.config.run import PLUGIN_GROUPS
from zoo.errors import ZooError


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimizer.lrr=1", "Unknown key 'optimizer.lrr'. Did you mean 'optimizer.lr'?"),
        ("+optimizer.lrr=1", "Did you mean 'optimizer.lr'?"),
        ("lr=1", "Did you mean 'optimizer.lr'?"),
        ("trian.epochs=1", "Did you mean 'train.epochs'?"),
        ("train.batchsize=1", "Did you mean 'train.batch_size'?"),
        ("train.max_length=1", "Did you mean 'data.max_length'?"),
        ("modle=gpt2", "Did you mean 'model'?"),
        ("model=gtp2", "Unknown model 'gtp2'. Did you mean 'gpt2'?"),
        ("head=clasify", "Did you mean 'classify'?"),
        ("precision=BF16", "Did you mean 'bf16'?"),
        ("recipe=gpt2-mlni", "Did you mean 'gpt2-mnli'?"),
        ("train.batch_size=0", "train.batch_size=0 is not valid: it should be greater than or equal to 1."),
        ("train.batch_size=true", "train.batch_size=True is not valid"),
        ("optimizer.lr=fast", "optimizer.lr='fast' is not valid"),
        ("optimizer.lr=nan", "optimizer.lr=nan is not valid"),
        ("optimizer.lr=1,2", "Add --multirun"),
        ("special_tokens.pad=x", "Did you mean 'pad_token'?"),
        ("train.tsv", "Write it as key=value."),
    ],
)
def test_a_mistake_gets_one_short_message(override, message):
    with pytest.raises(ZooError) as caught:
        config(override)
    assert message in str(caught.value)
    assert "\n" not in str(caught.value)
    assert len(str(caught.value)) < 200


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model=bert-tiny", "head=lm"], "head=lm needs a 'next_token' output, which bert lacks"),
        (["model=gpt2-tiny", "head=lm", "model.num_heads=5"], "multiple of num_heads"),
        (["model=gpt2-tiny", "head=lm", "data.vocab_size=100"], "differs from the model's 512"),
        (["model=gpt2-tiny", "head=lm", "data.max_length=129"], "128 or less"),
        (["model=gpt2-tiny"], "set head= to one of"),
        (["head=lm"], "No model is chosen"),
    ],
)
def test_impossible_combinations_are_refused(overrides, message):
    with pytest.raises(ZooError, match=message):
        job("data=synthetic", *overrides)


@pytest.mark.parametrize("text", ["run/epoch=3,a (1).ckpt", "007", "1.10", "Héllo: [a]?", "it's", "C:\\data\\", "true"])
def test_text_values_arrive_unchanged(text):
    composed = config(f"checkpoint={text}", f"data.label={text}")
    assert composed.checkpoint == composed.data.label == text


@pytest.mark.parametrize("group", PLUGIN_GROUPS)
def test_every_entry_is_an_option_of_its_group(group):
    for entry in REGISTRY.records(PLUGIN_GROUPS[group])[:3]:
        assert getattr(config(f"{group}={entry.name}"), group) == entry


def test_a_pretrained_entry_brings_its_weights_unless_told_not_to():
    assert config("model=gpt2").checkpoint == "openai-community/gpt2"
    assert config("model=gpt2", "checkpoint=null").checkpoint is None
    assert config("model=gpt2-tiny").checkpoint is None


def test_the_command_line_overrules_a_recipe():
    composed = config("recipe=gpt2-mnli", "model=gpt2-medium", "schedule=cosine", "train.batch_size=4")
    assert (composed.checkpoint, composed.schedule.name) == ("openai-community/gpt2-medium", "cosine")
    assert (composed.train.batch_size, composed.optimizer.lr, composed.head.bias) == (4, 6e-5, True)


def test_a_recipe_file_as_windows_saves_it():
    Path("mine.yaml").write_bytes(b"\xef\xbb\xbfmodel: gpt2-tiny\r\noptimizer:\r\n  lr: 1e-4\r\n")
    composed = config("recipe=mine.yaml")
    assert (composed.model.name, composed.optimizer.lr) == ("gpt2-tiny", 1e-4)


def test_a_written_config_keeps_text_as_text():
    labels = ["${oc.env:HOME}", "\\${a}", "007", "no", "1e3"]
    Path("mine.yaml").write_text(recipe_text({"head": {"name": "classify", "labels": labels}}))
    assert config("recipe=mine.yaml").head.labels == labels


def test_a_recipe_keeps_the_spelling_of_text_and_takes_dotted_keys():
    lines = ["head: classify", "head.labels: [yes, no, 007, null]", "data:", "  label: 1.10", "train:", "seed: 3"]
    Path("mine.YML").write_text("\n".join(lines), encoding="utf-16")
    composed = config("recipe=mine.YML")
    assert (composed.head.labels, composed.data.label, composed.seed) == (["yes", "no", "007", "null"], "1.10", 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seed: 1\nseed: 2\n", "line 2.*duplicate key"),
        (b"train: {epochs: 1}\ntrain.epochs: 2\n", "sets train.epochs twice"),
        (b"seed: 1\nout: caf\xe9\n", "line 2: not UTF-8"),
        (b"precision: {name: [a]}", "precision.name is not a name"),
        (b"defaults: [1]", "`defaults` must be a list"),
        (b"", "must hold `key: value`"),
        (b"hydra: {callbacks: {a: {_target_: builtins.print}}}", "configures Hydra itself"),
        (b"out: !!python/object/apply:builtins.print []", "not valid YAML"),
        (b"head: {name: classify, prompt: '{text}${oc.env:PATH}'}", "cannot read the environment"),
    ],
)
def test_a_bad_recipe_is_named(content, message):
    Path("mine.yaml").write_bytes(content)
    with pytest.raises(ZooError, match=message):
        config("recipe=mine.yaml")


def test_choosing_another_option_drops_the_recipes_keys_that_only_others_have(tmp_path):
    recipe = (
        "model: {name: gpt2-tiny, num_layers: 1}\noptimizer: {lr: 0.5, eps: 0.1}\ndata: {train: a.txt, max_length: 9}"
    )
    (tmp_path / "r.yaml").write_text(recipe)
    composed = config("recipe=r.yaml", "optimizer=sgd", "data=synthetic", "model=gpt2")
    assert (composed.optimizer.lr, composed.data.max_length, composed.model.num_layers) == (0.5, 9, 12)
    (tmp_path / "r.yaml").write_text("optimizer: {momentun: 0.5}")
    with pytest.raises(ZooError, match="momentun"):
        config("recipe=r.yaml", "optimizer=sgd")


def chain(link, first="x", length=40):
    lines = [f"a{n + 1}: {link.replace('@', f'a{n}')}" for n in reversed(range(length))]
    Path("mine.yaml").write_text("\n".join([f"out: ${{a{length}}}", *lines, f"a0: {first}"]))


@pytest.mark.parametrize(
    ("link", "first", "length"),
    [
        ("${@}${@}", "''", 40),
        ("['${@}', '${@}']", "x", 40),
        ("${oc.select:@}${oc.select:@}", "x", 25),
        ("${@}" * 20, "x" * 100_000, 1),
    ],
    ids=["text", "lists", "a resolver", "a long value"],
)
def test_interpolations_cannot_expand_without_bound(link, first, length):
    chain(link, first, length)
    with pytest.raises(ZooError, match="interpolations expand to over") as caught:
        config("recipe=mine.yaml")
    assert len(str(caught.value)) < 200


def test_each_run_of_a_sweep_may_expand_as_far_as_one_alone(monkeypatch):
    monkeypatch.setattr("sys.argv", ["zoo"])
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    Path("mine.yaml").write_text(f"tokenizer: x\ndata.text: {'${tokenizer}' * 600}")
    seen = []
    launch("train", ["--multirun", "recipe=mine.yaml", "seed=1,2,3"], REGISTRY, lambda run: seen.append(run.data.text))
    assert seen == ["x" * 600] * 3
    chain("${@}${@}")
    with pytest.raises(ZooError, match="interpolations expand to over"):
        launch("train", ["recipe=mine.yaml"], REGISTRY, seen.append)
