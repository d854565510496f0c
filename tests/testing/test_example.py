"""The example plugin, with no code of its own for any of this."""

import logging
import re
from importlib.metadata import entry_points
from pathlib import Path

import peft
import pytest
import torch
import transformers
from ranks import on_ranks
from stopping import checkpoints, outcome, stop_at

import support
import zoo.testing
from installing import EXAMPLE, install_example
from support import assert_close, edit_json, job, reference, rows_for, run_train, weights, write_rows
from zoo import ZooError
from zoo.api import Command
from zoo.nn import Update
from zoo.registry import Registry

SHORT = "train.max_steps=3", "train.batch_size=4", "schedule=constant", "schedule.warmup_ratio=0"
GRADED = [{"text": text, "stars": [1, 3, 5][n % 3]} for n, text in enumerate(support.TEXTS)]


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    install_example(tmp_path / "site", monkeypatch)
    monkeypatch.setattr(support, "REGISTRY", Registry.discover())
    monkeypatch.setitem(support.FAMILIES, "gpt_neox", (True, {"intermediate_size": 48, "eos_token_id": 0}))


def neox(head="lm", **settings):
    """A reference, and the settings that train it."""
    model = reference("gpt_neox", head, **settings)
    return model, ("checkpoint=reference", f"head={head}", f"data.train={write_rows(rows_for(head))}", *SHORT)


def loss_of(model, *settings):
    return support.reference_loss(model, "lm", support.batches(job(*settings))).item()


@pytest.mark.parametrize(
    ("head", "settings"),
    [
        ("lm", {}),
        ("lm", {"use_parallel_residual": False, "rotary_pct": 1.0, "hidden_act": "relu"}),
        ("classify", {"rotary_pct": 0.5, "rotary_emb_base": 50, "layer_norm_eps": 0.1}),
        ("embed", {}),
    ],
)
def test_neox_matches_transformers_in_both_directions(head, settings):
    model, overrides = neox(head, **settings)
    ours = job(*overrides)
    loss, _, grads = support.gradients(ours)
    expected = support.reference_loss(model, head, support.batches(ours))
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    names = {name.replace("lm_head", "embed_out"): grad for name, grad in support.reference_gradients(model).items()}
    assert_close(grads, names)

    run_train(*overrides, "optimizer.lr=0")
    saved, ids = type(model).from_pretrained("out/model"), torch.arange(20)[None]
    assert_close(saved(ids)[0], model(ids)[0])


def test_neox_is_short_and_the_tutorial_shows_it():
    files = [path.read_text() for path in (EXAMPLE / "zoo_example/neox").glob("*.py")]
    assert sum(text.count("\n") for text in files) <= 150
    shown = re.findall(r"```python\n(.*?)```", (EXAMPLE.parents[1] / "docs/plugins.md").read_text(), re.DOTALL)
    assert set(files) <= set(shown)


def test_neox_generates_as_transformers_does():
    model, _ = neox()
    tokenizer = transformers.AutoTokenizer.from_pretrained("reference")
    ids = tokenizer("Once upon", return_tensors="pt").input_ids
    expected = tokenizer.decode(model.generate(ids, max_new_tokens=12, do_sample=False)[0, ids.shape[1] :])
    [text] = zoo.load("reference", "backend=cpu", "precision=fp32").generate("Once upon", max_new_tokens=12)
    assert text and expected.startswith(text)


def test_neox_is_phased_sharded_and_pipelined():
    _, settings = neox()
    settings += "optimizer=sgd", "optimizer.lr=1", "execution.micro_batch_size=1", "attention_kernel=chunked"
    modes = {
        "sharded": ["execution.data_parallel=2", "execution.shard=true"],
        "divided": ["execution=phased", "execution.tensor_parallel=2"],
        "pipelined": ["execution=pipeline"],
    }
    run_train(*settings)
    on_ranks(2, lambda: [run_train(*settings, *keys, f"out={name}") for name, keys in modes.items()])
    for name in modes:
        assert_close(weights(f"{name}/model"), weights())


def test_neox_is_adapted_as_peft_reads_it():
    model, settings = neox()
    ids = torch.arange(20)[None]
    before = model(ids).logits
    run_train(*settings, "lora.r=2", "lora.alpha=6", "optimizer.lr=0.05", "execution=phased")
    merged = type(model).from_pretrained("out/model")(ids).logits
    assert (merged - before).abs().max() > 0.1
    assert_close(peft.PeftModel.from_pretrained(model, Path("out/adapter").absolute())(ids).logits, merged)


def test_a_run_with_every_piece_resumes_exactly():
    pieces = "model.dropout=0.2", "attention_kernel=chunked", "backend=toy", "execution=phased"
    settings = *graded("neox-tiny"), *SHORT, *pieces
    stop_at(1, *settings)
    assert checkpoints()
    run_train(*settings)
    run_train(*settings, "out=straight")
    assert outcome() == outcome("straight")


def test_it_conforms():
    for case in zoo.testing.cases("zoo-example", support.REGISTRY):
        case.run()


@pytest.mark.parametrize("form", ["torch", "npz"])
def test_neox_is_converted(form):
    model, settings = neox()
    convert = support.REGISTRY.get(Command, "convert", "command")
    convert.run(["reference", "converted", "--to", form], support.REGISTRY)
    loss, _, _ = support.gradients(job(*settings, "checkpoint=converted"))
    assert loss == pytest.approx(loss_of(model, *settings), rel=1e-4)


def test_the_recipe_fits_the_accelerator_only_in_phases():
    settings = "recipe=neox-on-toy", "backend=toy", "train.max_steps=2", "data.eval_rows=2"
    with pytest.raises(ZooError, match="execution=phased"):
        run_train(*settings, "execution=default", "out=whole")
    result = run_train(*settings)
    assert 0 < result.peak_memory_bytes < 16e6 < sum(tensor.nbytes for tensor in weights().values())


def test_the_accelerator_counts_transfers_and_live_bytes():
    backend = support.config("backend=toy", "backend.megabytes=0.001").backend.build()
    view = backend.to_device(torch.ones(200))[:10]
    assert backend.to_host(view).sum() == 10
    assert (backend.transfers, backend.free_memory()) == ({"to the device": 1, "to the host": 1}, 200)
    with pytest.raises(ZooError, match="are full"):
        backend.empty([51], torch.float32)
    del view
    assert (backend.free_memory(), backend.peak_memory()) == (1000, 800)


def test_rmsprop_matches_torch():
    rule, weight = support.config("optimizer=rmsprop").optimizer.build(), torch.randn(4, 5)
    theirs, state = weight.clone().requires_grad_(), rule.initial_state(weight, True)
    peer = torch.optim.RMSprop([theirs], lr=0.1)
    for step in range(1, 4):
        theirs.grad = torch.randn(4, 5)
        rule.apply(Update([weight], [theirs.grad * 2], torch.tensor(2.0), [state], step, 0.1, 0, True))
        peer.step()
    assert_close(weight, theirs.detach())


def graded(model):
    settings = f"model={model}", "model.dropout=0", "head=ordinal", f"data.train={write_rows(GRADED)}"
    return *settings, "optimizer=rmsprop", "optimizer.lr=1e-3"


def test_the_head_learns_grades_on_a_built_in_model():
    run_train(*graded("bert-tiny"), "train.max_steps=80")
    predicted = zoo.load("out/model", "backend=cpu").predict(support.TEXTS)
    assert [row["grade"] for row in predicted] == [row["stars"] for row in GRADED]
    with pytest.raises(ZooError, match=r"line 2: 'x' is no grade"):
        run_train(*graded("bert-tiny"), f"data.train={write_rows([GRADED[0], GRADED[1] | {'stars': 'x'}])}", "out=b")


def test_a_saved_model_says_which_plugins_it_needs(monkeypatch, caplog):
    def load(*overrides, without):
        monkeypatch.setattr(support, "REGISTRY", Registry())
        for point in entry_points(group="zoo"):
            if point.name != without:
                support.REGISTRY.add(f"{point.dist.name}:{point.name}", point.load, "0.2")
        return job("checkpoint=out/model", "data=synthetic", *overrides)

    monkeypatch.setattr(logging.getLogger("zoo"), "propagate", True)
    run_train(*graded("neox-tiny"), *SHORT)
    with pytest.raises(
        ZooError, match=r"model comes from the plugin 'zoo-example:neox 0.1.0'. Install 'zoo-example==0.1"
    ):
        load(without="neox")
    with pytest.raises(ZooError, match=r"head comes from the plugin 'zoo-example:extras 0.1.0'. Install"):
        load(without="extras")
    assert load("head=lm", without="extras").task.config.name == "lm"
    assert "is now run by 'zoo-example:neox 0.2'" in caplog.text

    monkeypatch.setenv("ZOO_DISABLE_PLUGINS", "neox")
    with pytest.raises(ZooError, match="not loaded: disabled by ZOO_DISABLE_PLUGINS"):
        zoo.load("out/model")
    edit_json("out/model/zoo.json", plugins={"model": {"provider": "file:mine.py", "version": ""}})
    with pytest.raises(ZooError, match=r"'mine.py', give its path in ZOO_PLUGIN_FILES"):
        zoo.load("out/model")
