import json
import os
import signal
import subprocess
import sys
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import support
import zoo
from conversions import IDS, assert_reads_as, convert, loaded, opened, run
from support import REGISTRY, assert_close, edit_json, reference
from zoo import ZooError
from zoo.api import Command, Format, hookimpl, record
from zoo.checkpoint import LazyTensor, mx8
from zoo.cli import main
from zoo.registry import Registry
from zoo_plugins.formats.hf import HuggingFace
from zoo_plugins.models.gpt2 import Gpt2
from zoo_tools.checkpoints import convert as command

WEIGHTS = "reference/model.safetensors"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("family", ["bert", "modernbert", "gpt2", "qwen2"])
def test_transformers_loads_shards_with_the_bits_of_its_own_cast(family):
    model = reference(family)
    convert("reference", "out", "--dtype", "bf16", "--shard-size", "20KB", "--verify")
    assert len(list(Path("out").glob("model-*.safetensors"))) > 2
    assert max(path.stat().st_size for path in Path("out").glob("model-*")) < 24_000
    torch.testing.assert_close(loaded("out", "classify").state_dict(), model.bfloat16().state_dict(), atol=0, rtol=0)
    assert opened("out").files == opened("reference").files


@pytest.mark.parametrize("format", ["hf", "torch", "npz", "cerebras", "gguf", "popart"])
def test_every_readable_format_works_as_a_checkpoint(format):
    family, head = ("bert", "qa") if format == "popart" else ("gpt2", "lm")
    reference(family, head)
    name = f"single{REGISTRY.get(Format, format, 'format').suffixes[0]}"
    convert("reference", name, "--to", format)
    rows = support.rows_for(head)
    assert zoo.load(name, precision="fp32").evaluate(rows) == zoo.load("reference", precision="fp32").evaluate(rows)


def test_an_unregistered_architecture_changes_container_type_and_shards():
    sizes = {
        "hidden_size": 16,
        "ffn_dim": 24,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "word_embed_proj_dim": 16,
    }
    model = transformers.OPTForCausalLM(transformers.OPTConfig(vocab_size=99, **sizes)).eval()
    model.config.save_pretrained("source")
    torch.save(model.state_dict(), "source/pytorch_model.bin")
    Path("source/spiece.model").write_bytes(bytes(range(256)) + b"\r\n")
    convert("source", "a.npz", "--dtype", "fp16", "--verify")
    back = assert_reads_as("a.npz", model.half().float(), "lm", "--dtype", "fp32", "--shard-size", "9KiB")
    assert back.lm_head.weight is back.get_input_embeddings().weight
    assert Path("back/spiece.model").read_bytes() == Path("source/spiece.model").read_bytes()


def test_a_third_partys_family_and_format_convert_like_built_ins():
    @record
    class Theirs(Gpt2):
        model_type = "theirs"

    @record
    class Lossy(HuggingFace):
        def matches(self, path):
            return False

        def write(self, checkpoint, path):
            name = "transformer.ln_f.bias"
            super().write(replace(checkpoint, tensors={**checkpoint.tensors, name: LazyTensor.zeros([32])}), path)

    class Plugin:
        @hookimpl
        def zoo_models(self, register):
            register("theirs", Theirs(), "")

        @hookimpl
        def zoo_formats(self, register):
            register("lossy", Lossy(), "")

    registry = Registry.discover()
    registry.add("other:plugin", Plugin)
    model = reference("gpt2", "lm")
    edit_json("reference/config.json", model_type="theirs")
    command.main(["reference", "a.pt"], registry)
    torch.testing.assert_close(torch.load("a.pt"), dict(model.state_dict()), atol=0, rtol=0)
    with pytest.raises(ZooError, match=r"not kept\. transformer\.ln_f\.bias: 32 of 32 values"):
        command.main(["reference", "out", "--to", "lossy", "--verify"], registry)
    assert not Path("out").exists()
    # Under another seed, nothing of it is initialised afresh.
    settings = ["checkpoint=a.pt", "seed=7", "out=again", f"data.train={support.write_rows()}", "train.max_steps=1"]
    REGISTRY.get(Command, "train", "command").run([*settings, "optimizer=sgd", "optimizer.lr=1e-30"], registry)
    run("diff", "reference", "again/model")
    command.main(["reference", "a.onnx"], registry)
    session = pytest.importorskip("onnxruntime").InferenceSession("a.onnx")
    (logits,) = session.run(None, {"input_ids": IDS.numpy(), "attention_mask": np.ones_like(IDS)})
    assert_close(torch.from_numpy(logits), model(IDS).logits)


@pytest.mark.parametrize(("dtype", "value"), [("fp16", 65520), ("fp16", -1e5), ("bf16", 3.4e38)])
def test_a_cast_that_overflows_is_refused(dtype, value):
    odd = torch.tensor([float("inf"), float("-inf"), float("nan"), 65519, 1e-30])
    save_file({"odd": odd, "count": torch.arange(3)}, "a.safetensors")
    convert("a.safetensors", "kept", "--dtype", dtype, "--verify")
    assert load_file("kept/model.safetensors")["count"].dtype == torch.int64
    save_file({"large": torch.tensor([1.0, value])}, "a.safetensors")
    with pytest.raises(ZooError, match=r"large holds .*, which overflows"):
        convert("a.safetensors", "out", "--dtype", dtype)
    assert sorted(map(str, Path().iterdir())) == ["a.safetensors", "kept"]


@pytest.mark.parametrize("destination", ["out", "out.pt"])
def test_mx8_blocks_run_along_the_input_axis(destination):
    model = reference("gpt2", "lm")
    convert("reference", destination, "--dtype", "mx8-e4m3", "--verify")
    for name, axis in (("transformer.h.0.attn.c_proj.weight", 0), ("transformer.wte.weight", 1)):
        expected = mx8.decode(*mx8.encode(model.state_dict()[name].numpy(), "mx8-e4m3", axis), "mx8-e4m3", axis)
        np.testing.assert_array_equal(opened(destination).tensors[name].read(), expected)


@pytest.mark.parametrize(
    "name",
    [
        "transformer.h.1.mlp.c_fc.bias",
        "transformer.h.0.attn.c_proj.weight",
        "transformer.wpe.weight",
        "transformer.ln_f.bias",
    ],
)
def test_a_missing_tensor_is_named(name, capsys):
    reference("gpt2", "lm")
    save_file({key: tensor.clone() for key, tensor in load_file(WEIGHTS).items() if key != name}, WEIGHTS)
    assert main(["convert", "reference", "out"]) == 1
    assert f"lacks {name}" in capsys.readouterr().err


def test_a_tie_survives_saving_converting_and_more_training():
    reference("gpt2", "lm")
    settings = [f"data.train={support.write_rows()}", "train.max_steps=1", "optimizer.weight_decay=0"]
    support.run_train("checkpoint=reference", "out=first", *settings)
    convert("first/model", "a.pt")
    support.run_train("checkpoint=a.pt", "out=second", *settings)
    before, after = loaded("first/model"), loaded("second/model")
    assert after.lm_head.weight is after.transformer.wte.weight
    # No text has the last token, so only the head's gradient can reach its row of the table.
    assert not torch.equal(before.transformer.wte.weight[-1], after.transformer.wte.weight[-1])


def test_a_tied_pair_that_differs_is_refused():
    reference("gpt2", "lm", tie_word_embeddings=False)
    edit_json("reference/config.json", tie_word_embeddings=True)
    with pytest.raises(ZooError, match="the two differ"):
        convert("reference", "out")


def test_only_a_checkpoint_is_overwritten_and_never_the_source(capsys):
    reference("gpt2", "lm")
    Path("reference/notes.txt").write_text("mine")
    Path("papers/drafts").mkdir(parents=True)
    Path("papers/model.pt").write_text("mine")
    Path("link").symlink_to("reference")
    assert main(["convert", "reference", "out"]) == 0
    assert "Left behind: other files: notes.txt." in capsys.readouterr().err
    before = contents(".")
    for arguments, message in (
        (["reference", "out"], "add --overwrite"),
        (["reference", "papers", "--overwrite"], "more than a checkpoint: drafts"),
        (["reference", "link", "--overwrite"], "would change the source"),
        (["reference", WEIGHTS, "--overwrite"], "would change the source"),
        ([WEIGHTS, "reference", "--overwrite"], "would change the source"),
        ([WEIGHTS, "reference/config.json", "--overwrite"], "is not a checkpoint"),
        (["reference", "out", "--overwrite", "--to", "npz", "--dtype", "bf16"], "numpy lacks"),
    ):
        with pytest.raises(ZooError, match=message):
            convert(*arguments)
    assert contents(".") == before
    Path("out/README.md").write_text("mine")
    convert("reference", "out", "--overwrite", "--to", "npz")
    assert Path("out/README.md").read_text() == "mine"
    assert not Path("out/model.safetensors").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--to", "ggml"], "Unknown format 'ggml'"),
        (["--dtype", "bf61"], "Did you mean 'bf16'"),
        (["--shard-size", "big"], "is not a size"),
        (["--to", "npz", "--shard-size", "1GB"], "not written in shards"),
        (["--to", "popart", "--set", "split_kqv=true"], "Did you mean 'popart.split_qkv'"),
        (["--to", "gguf", "--dtype", "mx8-e4m3"], "is not a choice"),
        (["--to", "cerebras", "--dtype", "mx8-e4m3"], "in mx8"),
        (["--to", "onnx", "--verify"], "cannot verify"),
        (["--drop", "nothing"], "matches no tensor"),
    ],
)
def test_bad_options_are_named(options, message):
    reference("gpt2", "lm")
    with pytest.raises(ZooError, match=message):
        convert("reference", "out", *options)


def test_a_missing_extra_names_the_install_command_and_only_onnx_imports_torch():
    reference("llama", "lm")
    code = """if True:
        import sys
        from zoo.cli import main
        sys.modules["torch"] = sys.modules["gguf"] = None
        assert main(["convert", "reference", "a.gguf"]) == 1
        del sys.modules["gguf"]
        chain = ["reference", "a.pt", "a.npz", "a.mdl", "a.gguf", "back"]
        assert not any(main(["convert", *pair]) for pair in zip(chain, chain[1:]))
        assert not main(["diff", "reference", "back"]) and not main(["inspect", "back"])
    """
    done = support.command(code=code)
    assert done.returncode == 0, done.stderr
    assert "pip install 'zoo-registry[gguf]'" in done.stderr


@pytest.mark.parametrize("name", ["out", "a.pt", "a.npz", "a.mdl", "a.gguf"])
def test_memory_does_not_follow_the_number_of_layers(name):
    def peak(layers):
        reference("gpt2", "lm", hidden_size=128, num_hidden_layers=layers)
        tracemalloc.start()
        convert("reference", name, "--overwrite", "--dtype", "fp16")
        convert(name, "back", "--overwrite", "--dtype", "fp32")
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    peak(1)
    layer = 12 * 128 * 128 * 4
    assert peak(10) < peak(1) + 3 * layer


def test_a_killed_conversion_leaves_nothing_loadable_and_the_next_clears_up():
    reference("gpt2", "lm")
    code = """if True:
        import pathlib, time
        from zoo.checkpoint import LazyTensor
        from zoo.cli import main
        def stall(tensor, file):
            file.flush()
            pathlib.Path("stalled").touch()
            time.sleep(60)
        LazyTensor.write = stall
        main(["convert", "reference", "results/out"])
    """
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        while not Path("stalled").exists() and process.poll() is None:
            time.sleep(0.02)
        (scratch,) = Path("results").iterdir()
        with pytest.raises(ZooError, match="no file or folder"):
            convert("./absent", "results/out")
        assert scratch.exists(), "the scratch of a live conversion is not another's to clear"
        os.kill(process.pid, signal.SIGKILL)
    for path in (scratch, *scratch.iterdir(), "results/out"):
        with pytest.raises(ZooError):
            opened(path)
    convert("reference", "results/out")
    assert list(Path("results").iterdir()) == [Path("results/out")]

    # Killed between moving the old output aside and moving the new one in.
    scratch.mkdir()
    Path("results/out").rename(scratch / "previous")
    with pytest.raises(ZooError, match="add --overwrite"):
        convert("reference", "results/out")
    run("diff", "reference", "results/out")


def test_inspect_reads_headers_alone(capsys, monkeypatch):
    model = reference("gpt2", "lm")
    convert("reference", "a.pt", "--dtype", "bf16")
    capsys.readouterr()
    monkeypatch.setattr(LazyTensor, "slice", None)
    run("inspect", "a.pt", "--json")
    report = json.loads(capsys.readouterr().out)
    count = model.num_parameters()
    assert [report[key] for key in ("format", "family", "head", "parameters")] == ["torch", "gpt2", "lm", count]
    assert (report["dtypes"], report["ties"]) == ({"bfloat16": count}, {"lm_head.weight": "transformer.wte.weight"})
    assert {t["name"]: t["shape"] for t in report["tensors"]} == {n: list(p.shape) for n, p in model.named_parameters()}
    save_file({"\x1b[2Jname": torch.ones(2)}, "odd.safetensors")
    run("inspect", "odd.safetensors")
    assert r"\x1b[2Jname  float32   [2]" in capsys.readouterr().out


def test_diff_sees_through_formats_and_names_and_measures_what_differs(capsys):
    model = reference("bert", "mlm")
    Path("other").mkdir()
    state = {name.replace("Norm.weight", "Norm.gamma"): tensor.clone() for name, tensor in model.state_dict().items()}
    torch.save(state, "other/a.pt")
    assert main(["diff", "reference", "other/a.pt"]) == 0

    state["bert.encoder.layer.1.output.dense.bias"][:2] += torch.tensor([0.5, 0.25])
    torch.save(state, "other/a.pt")
    assert main(["diff", "reference", "other/a.pt"]) == 1
    assert "layer.1.output.dense.bias: 2 of 32 values, by up to 0.5 " in capsys.readouterr().out
    assert main(["diff", "reference", "other/a.pt", "--tolerance", "0.6"]) == 0

    state["bert.embeddings.LayerNorm.bias"][0] = float("nan")
    state["bert.embeddings.LayerNorm.gamma"] = torch.ones(3)
    torch.save(state | {"extra": torch.ones(1)}, "other/a.pt")
    Path("other/config.json").write_text(json.dumps(model.config.to_dict() | {"layer_norm_eps": 0.1}))
    capsys.readouterr()
    assert main(["diff", "reference", "other", "--json", "--tolerance", "0.6"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["settings"] == {"layer_norm_eps": [1e-12, 0.1]}
    assert {item["name"]: item["problem"] for item in report["tensors"]} == {
        "bert.embeddings.LayerNorm.bias": None,
        "bert.embeddings.LayerNorm.weight": "the shapes are [32] and [3]",
        "extra": "only in the second",
    }
