"""`zoo import-params`, on Cerebras's own files and on small ones that use the rest of the format."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from support import REGISTRY, read_rows
from zoo.api import Initializer, Output, ZooError
from zoo.config.compose import compose
from zoo.run.train import train
from zoo_tools.params.command import main

# As transformers counts the same models.
SAMPLES = {
    "bert_base_msl128.legacy-2.3.1": 110_106_428,
    "bert_base_msl128.trainer-2.10.0": 110_106_428,
    "gpt2_small.legacy-1.9.1": 125_226_240,
    "gpt2_small.legacy-2.3.1": 125_226_240,
    "gpt3_111m.legacy-1.9.1": 111_050_496,
    "gpt3_111m.trainer-2.10.0": 111_050_496,
    "llama2_7b.legacy-2.3.1": 6_738_415_616,
    "llama2_7b.trainer-2.10.0": 6_738_415_616,
    "llama3p2_1b.trainer-2.10.0": 1_235_814_400,
    "tutorial_pretraining.trainer-2.10.0": 8_030_261_248,
}
SHRUNK = "model.num_layers=2 model.hidden_size=64 model.ffn_size=64 model.vocab_size=512 data.max_length=32"
LLAMA = {"position_embedding_type": "rotary", "rotary_dim": 64, "nonlinearity": "swiglu", "dropout_rate": 0}
HDF5 = {"data_processor": "GptHDF5DataProcessor", "data_dir": "data", "batch_size": 4}


def imported(path, *overrides, flags=()):
    main([str(path), "--out", "recipe.yaml", "--overwrite", *flags], REGISTRY)
    return compose(["recipe=recipe.yaml", *overrides], REGISTRY)


def legacy(model=(), optimizer=(), **sections):
    params = {"model": {"vocab_size": 99, **dict(model)}, "optimizer": {"optimizer_type": "AdamW", **dict(optimizer)}}
    Path("params.yaml").write_text(yaml.safe_dump(params | {"train_input": HDF5} | sections))
    return imported("params.yaml")


def trainer(**init):
    params = {"init": {"model": {"name": "gpt2", "vocab_size": 99}, **init}, "fit": {"train_dataloader": HDF5}}
    Path("params.yaml").write_text(yaml.safe_dump({"trainer": params}))
    return imported("params.yaml")


def rates(config, steps):
    return [config.schedule.rate(config.optimizer.lr, step, 10**6) for step in steps]


@pytest.mark.parametrize("name", SAMPLES)
def test_samples_have_their_size_and_train_when_shrunk(shared, name):
    path = shared / "samples" / "cerebras-params" / f"{name}.yaml"
    config = imported(path)
    with torch.device("meta"):
        model = config.model.build(Output(config.head.output_kind))
    assert sum(parameter.numel() for parameter in model.parameters()) == SAMPLES[name]

    small = [*SHRUNK.split(), "model.num_heads=8", "train.batch_size=2", "train.max_steps=2", "backend=cpu", "out=out"]
    train(imported(path, *small, "data.train_rows=8", "data.eval_rows=2", flags=["--synthetic"]), REGISTRY)
    losses = [row["loss"] for row in read_rows() if "loss" in row]
    assert losses == pytest.approx([math.log(512 if config.model.causal else 1024)] * 2, abs=0.5)


@pytest.mark.parametrize("pair", [list(SAMPLES)[0:2], list(SAMPLES)[4:6], list(SAMPLES)[6:8]])
def test_both_styles_of_a_sample_agree(shared, pair):
    old, new = (imported(shared / "samples" / "cerebras-params" / f"{name}.yaml") for name in pair)
    for group in ("model", "head", "optimizer", "schedule", "precision", "data"):
        assert getattr(old, group) == getattr(new, group)


def test_a_sample_in_detail(shared, capsys):
    config = imported(shared / "samples" / "cerebras-params" / "llama3p2_1b.trainer-2.10.0.yaml")
    assert rates(config, [0, 17, 34, 367, 700, 900]) == pytest.approx([0, 1.5e-4, 3e-4, 1.65e-4, 3e-5, 3e-5])
    assert (config.optimizer.eps, config.optimizer.eps_before_correction, config.optimizer.betas) == (
        1e-6,
        True,
        (0.9, 0.95),
    )
    assert (config.precision.name, config.precision.max_loss_scale) == ("cbfloat16", 2**31)
    assert (config.train.batch_size, config.train.log_summaries, config.data.max_length) == (1024, True, 8192)
    assert config.model.rope_scaling["factor"] == 32
    assert config.model.output_layer_initializer.std == pytest.approx(0.02 / 32**0.5)
    assert "trainer.init.callbacks.ScopedTrainFlags" in capsys.readouterr().err


def test_defaults():
    config = legacy({"mixed_precision": True}, train_input={"data_processor": "Gpt2SyntheticDataProcessor"})
    precision = config.precision.resolved(config.attention_kernel.name, bool)
    assert (precision.name, precision.loss_scaling_factor, precision.opt_level) == ("bf16", 1, 1)
    assert (config.attention_kernel.name, config.data.name, config.data.max_length) == ("default", "synthetic", 1024)
    assert (config.model.activation, config.optimizer.weight_decay, config.train.clip_norm) == ("gelu", 0, None)
    assert (config.checkpoint, rates(config, [0, 999])) == (None, [1e-3, 1e-3])


@pytest.mark.parametrize(
    ("name", "arguments", "formula"),
    [
        ("Polynomial", {"end_learning_rate": 3, "total_iters": 8, "power": 2}, lambda t: 3 - (1 - min(t, 8) / 8) ** 2),
        ("exponentialLR", {"decay_rate": 0.5, "steps": 4, "staircase": True}, lambda t: 2 * 0.5 ** (t // 4)),
        (
            "InverseExponentialTimeDecay",
            {"decay_rate": 3, "step_exponent": 2, "total_iters": 5},
            lambda t: 2 / (1 + 3 * t**2 / 5),
        ),
        ("InverseSquareRootDecay", {"scale": 3, "warmup_steps": 4}, lambda t: 6 / max(t, 4) ** 0.5),
        ("Step", {"gamma": 0.3, "step_size": 5}, lambda t: 2 * 0.3 ** (t // 5)),
        ("MultiStep", {"gamma": 0.3, "milestones": [2, 9]}, lambda t: 2 * 0.3 ** ((t >= 2) + (t >= 9))),
        ("CosineAnnealing", {"T_max": 4, "eta_min": 1}, lambda t: 1 + (1 + math.cos(math.pi * t / 4)) / 2),
        ("Multiplicative", {"coefficient": 0.9}, lambda t: 2 * 0.9**t),
    ],
)
def test_schedules(name, arguments, formula):
    config = legacy(optimizer={"learning_rate": {"scheduler": name, "initial_learning_rate": 2, **arguments}})
    assert rates(config, range(12)) == pytest.approx([formula(t) for t in range(12)])


def test_lists_of_schedules():
    steady = {"learning_rate": 2, "total_iters": 2}
    levels = {"learning_rates": [3, 5], "milestones": [1]}
    pieces = [{"ConstantLR": steady}, {"PiecewiseConstantLR": levels}]
    config = trainer(optimizer={"Lion": None}, schedulers=[{"SequentialLR": {"schedulers": pieces}}])
    assert rates(config, range(5)) == pytest.approx([2, 2, 3, 5, 5])
    pieces = [
        {"scheduler": "Constant", "main_scheduler": "chained", **steady},
        {"scheduler": "PiecewiseConstant", **levels},
    ]
    assert rates(legacy(optimizer={"learning_rate": pieces}), range(3)) == pytest.approx([6, 10, 10])


def test_adapters_in_both_styles():
    lora = {"r": 4, "target_modules": ["TransformerDecoderLayer", "Linear"]}
    compression, selective = {"format": "mx8-e3m4", "param_filter": "*"}, {"init_method": "outlier"}
    old = legacy({"lora_params": lora, "compression": [compression], "selective_grad": selective})
    callbacks = [{"Lora": {"lora_params": lora}}, {"WeightCompression": {"compressions": compression}}]
    new = trainer(callbacks=[*callbacks, {"SelectiveGrad": {"selective_grads": [selective]}}])
    for config in (old, new):
        assert (config.lora.r, config.lora.alpha, config.lora.target_modules) == (4, 1, lora["target_modules"])
        assert (config.compression.format, config.selective_grad.init_method) == ("mx8-e3m4", "outlier")


def test_gpt2s_joined_matrix_starts_as_cerebras_three_do():
    model = legacy({"initializer": {"name": "xavier_normal", "std": 5}, "norm_type": "biasless-layernorm"}).model
    assert model.initializer.for_fans(768, 3 * 768).std == pytest.approx(np.sqrt(2 / (768 + 768)))
    assert model.ffn_initializer == model.output_layer_initializer == Initializer(name="xavier_normal")
    assert model.norm_kwargs == {"bias": False}


@pytest.mark.parametrize(
    ("settings", "family"),
    [
        ({}, "llama"),
        ({"use_ffn_bias_in_attention": False, "use_ffn_bias": False}, "qwen2"),
        (
            dict.fromkeys(["use_projection_bias_in_attention", "use_ffn_bias_in_attention", "use_ffn_bias"], False)
            | {"attention_sliding_window_length": 9},
            "mistral",
        ),
    ],
)
def test_rotary_decoders_find_their_family(settings, family):
    model = legacy(LLAMA | settings).model
    assert (model.model_type, model.norm_type, model.kv_heads, model.tied) == (family, "layernorm", 12, True)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"model": {"position_embedding_type": "alibi"}}, "model.position_embedding_type: 'alibi'"),
        ({"model": {"mup_base_hidden_size": 256, "novelty": 1}}, r"(?s)mup_base_hidden_size: 256.*model.novelty: 1"),
        ({"model": LLAMA | {"rotary_dim": None}}, r"model.rotary_dim: 16 \(by default\)"),
        ({"model": {"loss_scaling": "batch_size"}}, "model.loss_weight"),
        ({"model": {"encoder_nonlinearity": "gelu"}}, "model.pooler_nonlinearity: gelu"),
        ({"model": {"num_heads": "many"}}, "model.num_heads: 'many' is not valid"),
        ({"model": {"num_heads": 7}}, "must be a multiple of num_heads"),
        ({"model": {"initializer": "orthogonal"}}, "no initializer 'orthogonal'"),
        ({"optimizer": {"optimizer_type": "RMSprop"}}, "optimizer.optimizer_type: 'RMSprop'"),
        ({"optimizer": {"max_gradient_value": 1}}, "optimizer.max_gradient_value"),
        ({"optimizer": {"eps": 1e-8, "epsilon": 1e-6}}, "mean the same, but differ"),
        ({"optimizer": {"learning_rate": [{"scheduler": "OneCycle"}]}}, "learning_rate.0.scheduler: 'OneCycle'"),
        ({"sparsity": {"sparsity": 0.5}}, "sparsity"),
        ({"runconfig": {"checkpoint_path": "a.mdl"}}, "set load_checkpoint_states to model"),
        ({"train_input": HDF5 | {"use_vsl": True}}, "train_input.use_vsl"),
        ({"train_input": {"data_processor": "Gpt2SyntheticDataProcessor", "vocab_size": 5}}, "the model's 99"),
        ({"train_input": {"data_processor": "Gpt2SyntheticDataProcessor", "max_sequence_length": 2000}}, "exceeds"),
    ],
)
def test_what_would_change_the_mathematics_is_refused_by_name(sections, message):
    with pytest.raises(ZooError, match=message):
        legacy(**sections)
    assert not Path("recipe.yaml").exists()


def test_another_processor_is_told_which_keys_to_set(capsys):
    assert legacy(train_input={"data_processor": "HuggingFaceDataProcessorEli5", "batch_size": 3}).train.batch_size == 3
    assert "Set data.train to text" in capsys.readouterr().err


def test_numbers_may_be_quoted():
    run = {"eval_frequency": "50", "precision_opt_level": "0"}
    config = legacy({"layer_norm_epsilon": "1e-6"}, runconfig=run, eval_input=HDF5)
    assert (config.train.eval_every, config.precision.opt_level, config.model.norm_eps) == (50, 0, 1e-6)


def test_text_stays_text_and_nothing_is_built():
    assert legacy(runconfig={"model_dir": "${oc.env:HOME}/a"}).out == "${oc.env:HOME}/a"
    Path("params.yaml").write_text("model: !!python/object/apply:os.mkdir [made]")
    with pytest.raises(ZooError, match="not valid YAML"):
        imported("params.yaml")
    assert not Path("made").exists()


def test_no_file_is_replaced_unasked():
    legacy()
    for arguments in (["--out", "recipe.yaml"], ["--out", "params.yaml", "--overwrite"]):
        with pytest.raises(ZooError, match="Choose another name"):
            main(["params.yaml", *arguments], REGISTRY)
