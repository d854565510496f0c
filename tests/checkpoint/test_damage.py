"""Whatever is done to a file, reading it either works or ends in a ZooError."""

import json
import random
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import torch.distributed.checkpoint as dcp

from conversions import convert, opened
from support import edit_json, reference
from zoo import ZooError
from zoo.checkpoint import files

SMALL = {
    "hidden_size": 4,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "intermediate_size": 4,
    "max_position_embeddings": 4,
}


def read_all(path):
    for tensor in opened(path).tensors.values():
        assert tensor.read().shape == tensor.shape


def prepared(kind):
    """A checkpoint that is mostly header, and the file of it to damage."""
    model = reference(*("bert", "qa") if kind == "popart" else ("llama", "lm"), **SMALL)
    if kind in ("old torch", "distributed"):
        state = {"model": dict(list(model.state_dict().items())[1:4]), "step": 1}
        torch.save(state, "old.pt", _use_new_zipfile_serialization=False)
        dcp.save(state, checkpoint_id="shards", no_dist=True)
        return ("old.pt", "old.pt") if kind == "old torch" else ("shards", "shards/.metadata")
    options = {"index": ["--shard-size", "1KB"], "mx8": ["--dtype", "mx8-e3m4"], "hf": []}.get(kind, ["--to", kind])
    convert("reference", "out", *options, *["--dtype", "fp16"] * (kind == "popart"))
    if kind == "gguf":
        return (Path("out/model.gguf").rename("bare.gguf"),) * 2
    return "out", {"index": "out/model.safetensors.index.json", "mx8": "out/config.json"}.get(kind) or next(
        Path("out").glob("model.*")
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["hf", "index", "mx8", "torch", "old torch", "distributed", "npz", "gguf", "popart"])
def test_fuzzed_files_fail_cleanly(kind):
    source, file = prepared(kind)
    read_all(source)
    whole, dice = Path(file).read_bytes(), random.Random(kind)
    for length in (0, 5, len(whole) // 2, len(whole) - 40):
        Path(file).write_bytes(whole[:length])
        with pytest.raises(ZooError):
            read_all(source)
    for _ in range(80):
        changed = bytearray(whole)
        for _ in range(dice.randint(1, 3)):
            at = dice.randrange(min(len(whole), dice.choice([600, len(whole)])))
            patch = dice.choice(
                [dice.randbytes(1), b"\xff" * 4, bytes(4), b"\xff\xff\xff\x7f", b"9", whole[at + 1 : at + 9]]
            )
            changed[at : at + len(patch)] = patch
        Path(file).write_bytes(changed)
        with suppress(ZooError):
            read_all(source)


ODD = [None, -1, 0, 3, 10**12, 1.5, True, "", "x", [], [1], {}, {"a": []}]


def scrambled(value, dice):
    """With one entry, at any depth, replaced by something odd."""
    if not (isinstance(value, dict) and value) or dice.random() < 0.05:
        return dice.choice(ODD)
    key = dice.choice(sorted(value))
    return value | {key: scrambled(value[key], dice)}


def test_fuzzed_cerebras_metadata_fails_cleanly():
    """HDF5 itself is its library's to parse."""
    h5py, dice = pytest.importorskip("h5py"), random.Random(0)
    reference("llama", "lm", **SMALL)
    convert("reference", "whole.mdl")
    Path("cut.mdl").write_bytes(Path("whole.mdl").read_bytes()[:-100])
    with pytest.raises(ZooError, match="cut short or damaged"):
        read_all("cut.mdl")
    for _ in range(60):
        with h5py.File(shutil.copy("whole.mdl", "a.mdl"), "r+") as file:
            key = dice.choice([key for key in sorted(file.attrs) if key.endswith(("__metadata__", "__zoo__"))])
            entry = json.loads(file.attrs[key])
            file.attrs[key] = json.dumps({key: scrambled(entry[key], dice)} if key in entry else scrambled(entry, dice))
        with suppress(ZooError):
            read_all("a.mdl")


def test_fuzzed_configs_and_adapter_settings_fail_cleanly():
    model, dice = reference("llama", "lm", **SMALL), random.Random(0)
    model.name_or_path = "reference"
    peft.get_peft_model(model, peft.LoraConfig(r=2, trainable_token_indices=[1])).save_pretrained("adapter")
    for path in (Path("adapter/adapter_config.json"), Path("reference/config.json")):
        whole = json.loads(path.read_text())
        for _ in range(60):
            changed = scrambled(whole, dice)
            # Any other name would be looked for on the hub.
            base = {key: whole[key] for key in whole.keys() & {"base_model_name_or_path"}}
            path.write_text(json.dumps(changed | base if isinstance(changed, dict) else changed))
            with suppress(ZooError):
                convert(path.parent, "out.npz", "--overwrite")
        path.write_text(json.dumps(whole))


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_link_out_of_the_folder_is_refused(name):
    reference("gpt2", "lm")
    Path("reference/inner").mkdir()
    Path("reference", name).rename(f"reference/inner/{name}")
    Path("reference", name).symlink_to(f"inner/{name}")
    read_all("reference")
    Path("reference/inner").rename("outside")
    Path("reference/inner").symlink_to("../outside")
    with pytest.raises(ZooError, match="leads out of its folder"):
        opened("reference")


def test_a_bundle_cannot_name_a_file_outside():
    reference("gpt2", "lm")
    convert("reference", "a.npz")
    arrays = dict(np.load("a.npz"))
    bundle = json.loads(arrays["__zoo__"].tobytes())
    bundle["files"]["../../escaped"] = "text"
    np.savez("a.npz", **arrays | {"__zoo__": np.frombuffer(json.dumps(bundle).encode(), np.uint8)})
    assert opened("a.npz").files == opened("reference").files


def test_headers_and_nesting_have_limits(monkeypatch):
    reference("gpt2", "lm")
    names = ["a.pt", "a.npz", "a.gguf"]
    for name in names:
        convert("reference", name)
    edit_json("reference/config.json", deep=json.loads("[" * 40 + "]" * 40))
    with pytest.raises(ZooError, match="nested more than 32 levels"):
        opened("reference")
    monkeypatch.setattr(files, "MAX_HEADER", 500)
    for name in ("reference", *names):
        with pytest.raises(ZooError, match="the limit is 500"):
            opened(name)
