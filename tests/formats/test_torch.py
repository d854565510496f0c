import json
import os
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file
from torch.distributed.checkpoint.planner import SavePlan, TensorWriteData, WriteItem, WriteItemType

from conversions import assert_reads_as, convert, opened
from support import reference
from zoo import ZooError
from zoo.cli import main

CONFIG = "--config", "reference/config.json"


@pytest.mark.parametrize("destination", ["model.pt", "folder"])
def test_torch_loads_what_is_written_with_its_tie(destination):
    model = reference("gpt2", "lm")
    convert("reference", destination, "--to", "torch", "--verify")
    state = torch.load("model.pt" if destination == "model.pt" else "folder/model.pt", weights_only=True, mmap=True)
    torch.testing.assert_close(state, dict(model.state_dict()), atol=0, rtol=0)
    assert state["lm_head.weight"].data_ptr() == state["transformer.wte.weight"].data_ptr()
    assert state["lm_head.weight"].data_ptr() % 64 == 0
    assert opened(destination).files == opened("reference").files
    assert_reads_as(destination, model)
    assert "lm_head.weight" not in load_file("back/model.safetensors")


@pytest.mark.parametrize("zipped", [True, False])
def test_views_and_every_type_keep_their_values(zipped):
    whole = torch.randn(6, 8)
    state = {"whole": whole, "tied": whole.detach(), "turned": whole.T, "cut": whole[2:5, 1::2], "row": whole[3]}
    state |= {"expanded": torch.arange(4).expand(3, 4), "scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3)}
    state |= {"parameter": torch.nn.Parameter(whole.clone())}
    types = [torch.bfloat16, torch.float16, torch.float64, torch.int8, torch.bool, *[torch.float8_e4m3fn] * zipped]
    state |= {str(dtype): whole.to(dtype) for dtype in types}
    torch.save(state, "a.pt", _use_new_zipfile_serialization=zipped)
    convert("a.pt", "b.pt", "--verify")
    convert("a.pt", "c", "--verify")
    copy = torch.load("b.pt", weights_only=True)
    assert copy["tied"].data_ptr() == copy["whole"].data_ptr()
    for result in (copy, load_file("c/model.safetensors")):
        torch.testing.assert_close(result, state, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("nest", "rename"),
    [
        ("model", lambda name: f"module._orig_mod.{name}"),
        ("state_dict", lambda name: f"model.{name}"),
        (
            "model_state_dict",
            lambda name: "_orig_mod.module." + name.replace(".mlp", "._checkpoint_wrapped_module.mlp"),
        ),
        ("module", lambda name: name.replace("transformer.", "transformer.module.")),
    ],
)
def test_wrapped_names_load_and_the_optimizer_is_reported(nest, rename, capsys):
    model = reference("gpt2", "lm")
    optimizer = torch.optim.AdamW(model.parameters(), lr=0)
    model(torch.tensor([[1]])).logits.sum().backward()
    optimizer.step()
    state = OrderedDict((rename(name), tensor) for name, tensor in model.state_dict().items())
    torch.save({nest: state, "optimizer": optimizer.state_dict(), "epoch": 3}, "run.ckpt")
    assert main(["convert", "run.ckpt", "back", *CONFIG]) == 0
    assert "Left behind: entries besides the weights: optimizer, epoch." in capsys.readouterr().err
    assert_reads_as("run.ckpt", model, "lm", *CONFIG)


def test_names_that_only_look_wrapped_survive():
    torch.save({"module.my_module.w": torch.ones(1), "module.a.module.w": torch.ones(1)}, "a.pt")
    assert list(opened("a.pt").tensors) == ["my_module.w", "a.module.w"]


def test_sharded_bin_files_load():
    model = reference("llama", "lm")
    Path("reference/model.safetensors").unlink()
    places = {name: f"pytorch_model-0000{index % 2}.bin" for index, name in enumerate(model.state_dict())}
    for file in set(places.values()):
        torch.save({name: t for name, t in model.state_dict().items() if places[name] == file}, f"reference/{file}")
    Path("reference/pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
    assert_reads_as("reference", model)


class InHalves(dcp.DefaultSavePlanner):
    """Saves each matrix in two chunks of columns, as two ranks would."""

    def create_local_plan(self):
        plan, items = super().create_local_plan(), []
        for item in plan.items:
            size = item.tensor_data.size if item.tensor_data else ()
            for start in (0, size[1] // 2) if len(size) == 2 else ():
                chunk = dcp.ChunkStorageMetadata(torch.Size([0, start]), torch.Size([size[0], size[1] // 2]))
                index = dcp.metadata.MetadataIndex(item.index.fqn, chunk.offsets)
                data = TensorWriteData(chunk, item.tensor_data.properties, size)
                items.append(WriteItem(index, WriteItemType.SHARD, tensor_data=data))
            items += [item] * (len(size) != 2)
        return SavePlan(items, planner_data=plan.planner_data)

    def resolve_data(self, item):
        if item.type != WriteItemType.SHARD:
            return super().resolve_data(item)
        chunk = item.tensor_data.chunk
        return self.state_dict[item.index.fqn].narrow(1, chunk.offsets[1], chunk.sizes[1])


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_distributed_checkpoint_is_put_together():
    model = reference("llama", "lm")
    state = {"model": model.state_dict(), "optimizer": {"state": {"m": torch.ones(2)}, "lr": 0.1}}
    dcp.save(state, storage_writer=dcp.FileSystemWriter("shards", thread_count=2), planner=InHalves(), no_dist=True)
    assert "optimizer" in opened("shards").left_behind[0]
    assert_reads_as("shards", model, "lm", *CONFIG)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_that_needs_code_is_refused(zipped):
    torch.save({"w": torch.ones(1), "x": Trap()}, "a.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(ZooError, match=r"needs code \('\w+\.mkdir'\)"):
        opened("a.pt")
    assert not Path("sprung").exists()


def test_a_dict_that_holds_itself_is_refused():
    state = {"w": torch.ones(1)}
    state["again"] = state
    torch.save(state, "a.pt")
    with pytest.raises(ZooError, match="more than 32 levels"):
        opened("a.pt")


@pytest.mark.parametrize("name", ["a.pt", "a.npz"])
def test_a_changed_value_fails_its_checksum(name):
    values = np.full(10000, 1.5, np.float32)
    torch.save({"w": torch.from_numpy(values)}, name) if name == "a.pt" else np.savez(name, w=values)
    Path(name).write_bytes(Path(name).read_bytes().replace(values[:1].tobytes(), bytes(4), 1))
    with pytest.raises(ZooError, match="fails its checksum"):
        convert(name, "out")
    assert list(Path().iterdir()) == [Path(name)]
