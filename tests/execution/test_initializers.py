"""Initializers against scipy's distributions, and the norm type against transformers with its norms swapped."""

import json
import math
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file
from scipy import stats

from support import (
    FAMILIES,
    assert_close,
    config,
    examples,
    inputs,
    job,
    logits,
    reference,
    run_train,
    weights,
    write_rows,
)
from zoo.api import INITIALIZERS, Initializer, Output, ZooError
from zoo.checkpoint import LazyTensor
from zoo.execution.fill import FirstValues
from zoo.execution.initializers import draw_

OUT, IN = 300, 100


def within(reach):
    return stats.uniform(-reach, 2 * reach)


def cut(variance):
    return stats.truncnorm(-2, 2, scale=math.sqrt(variance) / stats.truncnorm(-2, 2).std())


RANDOM = [
    ("uniform", {}, within(0.05)),
    ("uniform", {"a": 0, "b": 3}, stats.uniform(0, 3)),
    ("normal", {}, stats.norm(0, 0.05)),
    ("normal", {"mean": 1, "std": 2}, stats.norm(1, 2)),
    ("truncated_normal", {}, stats.truncnorm(-2, 2, scale=0.05)),
    ("truncated_normal", {"mean": 1, "std": 1}, stats.truncnorm(-3, 1, loc=1)),
    ("truncated_normal", {"std": 0.02, "a": -2, "b": 2}, stats.norm(0, 0.02)),
    ("xavier_normal", {}, stats.norm(0, math.sqrt(2 / (IN + OUT)))),
    ("glorot_normal", {"gain": "tanh"}, stats.norm(0, 5 / 3 * math.sqrt(2 / (IN + OUT)))),
    ("xavier_uniform", {"gain": 3}, within(3 * math.sqrt(6 / (IN + OUT)))),
    ("glorot_uniform", {}, within(math.sqrt(6 / (IN + OUT)))),
    ("kaiming_normal", {}, stats.norm(0, math.sqrt(2 / IN))),
    ("kaiming_normal", {"mode": "fan_out", "nonlinearity": "linear"}, stats.norm(0, math.sqrt(1 / OUT))),
    ("kaiming_uniform", {"a": math.sqrt(5)}, within(math.sqrt(1 / IN))),
    ("variance_scaling", {}, cut(1 / IN)),
    ("variance_scaling", {"scale": 4, "mode": "fan_avg", "distribution": "normal"}, stats.norm(0, math.sqrt(0.02))),
    ("variance_scaling", {"mode": "fan_out", "distribution": "uniform"}, within(0.1)),
    ("lecun_normal", {}, cut(1 / IN)),
    ("lecun_uniform", {}, within(math.sqrt(3 / IN))),
]
FIXED = [
    ("constant", {"val": 0.5}, torch.full((OUT, IN), 0.5)),
    ("ones", {}, torch.ones(OUT, IN)),
    ("zeros", {}, torch.zeros(OUT, IN)),
    ("eye", {}, torch.eye(OUT, IN)),
]


def drawn(name, parameters):
    weight = torch.full((OUT, IN), math.nan)
    draw_(weight, Initializer(name=name, **parameters), torch.Generator().manual_seed(0))
    return weight


def first_values(*overrides, output="next_token", loaded=None):
    """A model's first values under their stored names, asked for from last to first."""
    architecture, output = config(*overrides).model, Output(output, 3)
    with torch.device("meta"):
        model = architecture.build(output)
    keys = architecture.keys(output)
    first = FirstValues(architecture, model, keys, loaded or {}, 0)
    values = {name: LazyTensor.of(first(name).numpy()) for name in reversed(dict(model.named_parameters()))}
    return {name: tensor.read() for name, tensor in keys.store(values).items()}


def test_all_sixteen_names_are_tested():
    assert {name for name, *_ in RANDOM + FIXED} == set(INITIALIZERS)
    assert len(INITIALIZERS) == 16


@pytest.mark.parametrize(("name", "parameters", "distribution"), RANDOM)
def test_distributions(name, parameters, distribution):
    values = drawn(name, parameters).flatten().double().numpy()
    assert stats.kstest(values, distribution.cdf).pvalue > 0.01
    assert values.std() == pytest.approx(distribution.std(), rel=0.015)
    assert distribution.ppf(1e-9) - 1e-6 <= values.min() and values.max() <= distribution.ppf(1 - 1e-9) + 1e-6


@pytest.mark.parametrize(("name", "parameters", "expected"), FIXED)
def test_fixed_values(name, parameters, expected):
    assert torch.equal(drawn(name, parameters), expected)


def constants(**values):
    return [f"model.{key}={{name:constant,val:{value}}}" for key, value in values.items()]


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({}, "22222"),
        ({"output_layer_initializer": 3}, "23223"),
        ({"output_layer_initializer": 3, "ffn_initializer": 4, "ffn_output_layer_initializer": 5}, "23445"),
    ],
)
def test_each_role_takes_its_key(more, expected):
    given = constants(embedding_initializer=7, initializer=2, head_initializer=8, **more)
    values = {
        name.split(".")[-2]: value for name, value in first_values("model=qwen2-tiny", *given).items() if value.ndim > 1
    }
    layers = ["k_proj", "o_proj", "gate_proj", "up_proj", "down_proj", "embed_tokens", "lm_head"]
    assert [set(values[name].flat) for name in layers] == [{int(digit)} for digit in expected + "78"]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_takes_initializers_and_keeps_its_vectors(family):
    given = constants(embedding_initializer=2, initializer=2, head_initializer=2)
    for name, value in first_values(f"model={family}-tiny", *given, output="sequence").items():
        assert set(value.flat) == {2 if value.ndim > 1 else name.endswith("weight")}, name


def test_a_fused_matrix_has_the_fans_of_its_stored_parts():
    values = first_values("model=llama-tiny", "model.initializer=Xavier_Uniform")
    for name, rows in (("self_attn.q_proj", 64), ("self_attn.k_proj", 32), ("mlp.gate_proj", 176)):
        assert values[f"model.layers.0.{name}.weight"].max() == pytest.approx(math.sqrt(6 / (64 + rows)), rel=0.01)
    assert (values["model.layers.0.mlp.up_proj.weight"] != values["model.layers.1.mlp.up_proj.weight"]).all()


def test_only_the_rows_that_a_table_has_gained_are_drawn():
    loaded = {"embeddings.words.weight": LazyTensor.zeros((500, 64))}
    table = first_values("model=gpt2-tiny", "model.embedding_initializer=ones", loaded=loaded)["transformer.wte.weight"]
    assert table[:, 0].tolist() == [0] * 500 + [1] * 12


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.initializer=xavier_unifrom", "Did you mean 'xavier_uniform'"),
        ("model.initializer.std=1", "model.initializer.name is not set"),
        ("model.initializer.name=normal model.initializer.sdt=1", "Did you mean 'model.initializer.std'"),
        ("model.initializer={name:normal,std:-1}", "model.initializer.std=-1 is not valid"),
        ("model.initializer={name:normal,gain:2}", "normal has no parameter gain. It takes mean, std"),
        ("model.initializer={name:uniform,a:1}", "must lie below b"),
        ("model.initializer={name:truncated_normal,mean:1}", "which are absolute"),
        ("model.norm_type=rms", "Did you mean 'rmsnorm'"),
        ("model.norm_kwargs.epsilon=1", "Did you mean 'eps'"),
        ("model.norm_kwargs.eps=0", "a number above 0"),
        ("model.norm_type=rmsnorm model.norm_kwargs.bias=true", "rmsnorm has no bias"),
        ("lora=[{r:4},{aplha:1}]", "Unknown key 'lora.1.aplha'. Did you mean 'lora.1.alpha'"),
        ("lora.r=0", "lora.r=0 is not valid"),
    ],
)
def test_mistakes_are_refused(overrides, message):
    with pytest.raises(ZooError, match=message):
        config("model=gpt2-tiny", *overrides.split())


@pytest.mark.parametrize(
    ("family", "overrides", "norm"),
    [
        ("gpt2", "model.norm_type=rmsnorm model.norm_kwargs.eps=0.01", lambda: torch.nn.RMSNorm(64, 0.01)),
        ("llama", "model.norm_type=layernorm", lambda: torch.nn.LayerNorm(64, 1e-6)),
        ("bert", "model.norm_kwargs.bias=false", lambda: torch.nn.LayerNorm(64, 1e-12, bias=False)),
        ("qwen2", "model.norm_kwargs.elementwise_affine=false", lambda: torch.nn.RMSNorm(64, 1e-6, False)),
        ("distilbert", "model.norm_kwargs.eps=0.01", lambda: torch.nn.LayerNorm(64, 0.01)),
    ],
)
def test_other_norms_act_and_are_saved_as_a_variant(family, overrides, norm):
    data = f"data.train={write_rows()}", "data.eval=rows.jsonl"
    bias = [] if family in ("llama", "qwen2", "bert", "distilbert") else ["head.bias=true"]
    steps = "optimizer.lr=0.05", "train.max_steps=2", "schedule.warmup_ratio=0"
    run_train(f"model={family}-tiny", "head=classify", *data, *bias, *steps, *overrides.split())
    with pytest.raises(ValueError, match=f"zoo-{family}"):
        transformers.AutoModel.from_pretrained("out/model")

    stored = json.loads(Path("out/model/config.json").read_text())
    theirs = transformers.AutoModelForSequenceClassification.from_config(
        transformers.AutoConfig.for_model(**stored | {"model_type": family})
    )
    for name, module in list(theirs.named_modules()):
        if type(module).__name__.endswith("Norm"):
            theirs.set_submodule(name, norm())
    if bias:
        theirs.score = torch.nn.Linear(64, 3)
    theirs.load_state_dict(load_file("out/model/model.safetensors"))
    ours = job("checkpoint=out/model", *data, trains=False)
    assert_close(logits(ours), torch.cat([theirs.eval()(**inputs(row)).logits for row in examples(ours)]))
    with pytest.raises(ZooError, match="but the checkpoint has"):
        job("checkpoint=out/model", f"model={family}-tiny", *data, trains=False)


def test_what_transformers_can_express_stays_its_model_type():
    biases = [f"model.{key}=false" for key in ("qkv_bias", "attention_out_bias", "mlp_bias")]
    data = f"data.train={write_rows()}", "data.eval=rows.jsonl"
    norms = "model.norm_type=layernorm", "model.norm_kwargs.eps=0.01"
    run_train("model=gpt2-tiny", "head=classify", *data, *biases, *norms, "optimizer.lr=0.05", "train.max_steps=2")
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained("out/model")
    assert theirs.config.layer_norm_epsilon == 0.01
    assert not theirs.transformer.h[0].mlp.c_fc.bias.any()
    ours = job("checkpoint=out/model", *data, trains=False)
    assert_close(logits(ours), torch.cat([theirs(**inputs(row)).logits for row in examples(ours)]))


def test_a_checkpoints_norm_biases_are_never_dropped():
    reference("gpt2", "lm")
    with pytest.raises(ZooError, match="no place for"):
        job("checkpoint=reference", "data=synthetic", "model.norm_type=rmsnorm")


@pytest.mark.parametrize(("optimizer", "norm"), [("muon", "bias=false"), ("lion", "elementwise_affine=false")])
def test_phased_execution_starts_and_learns_the_same(optimizer, norm):
    settings = f"model=llama-tiny head=lm data=synthetic data.max_length=16 train.max_steps=3 optimizer={optimizer}"
    settings += f" model.norm_type=layernorm model.norm_kwargs.{norm} model.initializer=lecun_normal"
    run_train(*settings.split())
    run_train(*settings.split(), "execution=phased", "execution.store=disk", "out=phased")
    assert_close(weights("phased/model"), weights(), 1e-6)
