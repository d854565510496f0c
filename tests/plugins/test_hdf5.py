"""The loss against Cerebras's definition, computed with transformers: cross-entropy of given labels, times the mask."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from torch.nn import functional

from support import config, examples, job, reference, run_eval, run_train
from zoo.api import ZooError
from zoo_plugins.hdf5 import rows

DATA = "checkpoint=reference", "data=hdf5", "data.eval=data"


def write(name, data, **attributes):
    Path(name).parent.mkdir(exist_ok=True)
    with h5py.File(name, "w") as file:
        file.create_dataset("data", data=data, compression="gzip")
        file.attrs.update(attributes)


def shifted(lengths, width=12):
    """Examples that are padded with zeros after so many targets."""
    tokens = np.random.default_rng(0).integers(270, size=(len(lengths), width + 1))
    mask = np.arange(width) < np.array(lengths)[:, None]
    return np.stack([tokens[:, :-1] * mask, mask, tokens[:, 1:] * mask], 1).astype(np.int32)


def expected_loss(model, data):
    ids, mask, labels = torch.tensor(data).long().unbind(1)
    losses = functional.cross_entropy(model(ids).logits.transpose(1, 2), labels, reduction="none")
    return pytest.approx(((losses * mask).sum() / mask.sum()).item(), abs=1e-5)


def test_padded_examples_in_several_files_and_slices(monkeypatch):
    monkeypatch.setattr(rows, "_SLICE", 80)
    model, data = reference("gpt2", "lm"), shifted([12, 5, 0, 1, 12, 7, 3])
    write("data/a.h5", data[:5], n_examples=5)
    write("data/b.h5", data[5:], n_examples=1)
    Path("data/._a.h5").write_text("What macOS leaves behind")
    assert run_eval(*DATA).metrics["loss"] == expected_loss(model, data[:6])


def test_any_mask_and_labels_on_rows_that_fill_every_position():
    model = reference("gpt2", "lm", max_position_embeddings=12)
    data = np.random.default_rng(0).integers(270, size=(5, 3, 12))
    data[:, 1] %= 2
    write("data/a.h5", data)
    assert run_eval(*DATA).metrics["loss"] == expected_loss(model, data)


def test_the_order_of_features_may_be_given():
    model, data = reference("llama", "lm"), shifted([12, 4])
    write("data/a.h5", data[:, [2, 0, 1]])
    Path("data/data_params.json").write_text(json.dumps({"features": ["labels", "input_ids", "attention_mask"]}))
    assert run_eval(*DATA).metrics["loss"] == expected_loss(model, data)


def test_a_stream_is_cut_into_windows_across_files(monkeypatch):
    monkeypatch.setattr(rows, "_SLICE", 7)
    model, tokens = reference("gpt2", "lm"), np.random.default_rng(0).integers(270, size=40).astype(np.uint16)
    write("data/a.h5", tokens[:19])
    write("data/b.h5", tokens[19:])
    data = np.stack([tokens[:32].reshape(4, 8), np.ones((4, 8)), tokens[1:33].reshape(4, 8)], 1).astype(np.int64)
    assert run_eval(*DATA, "data.max_length=8").metrics["loss"] == expected_loss(model, data)


def test_training_on_a_list_of_folders_sees_changed_files():
    write("one/a.h5", shifted([12, 5]))
    write("two/a.h5", shifted([3]))
    Path("mine.yaml").write_text("model: gpt2-tiny\nhead: lm\ndata: {name: hdf5, train: [one, two]}")
    assert run_train("recipe=mine.yaml").steps == 1
    write("two/a.h5", shifted([3, 4]))
    assert len(examples(job("recipe=mine.yaml"))) == 4


def changed(row, position, value):
    data = shifted([12])
    data[0, row, position] = value
    return data


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (changed(1, 3, 2), "a.h5, example 1: attention_mask holds values other than 0 and 1"),
        (changed(2, 11, 270), "outside the model's vocabulary of 270"),
        (shifted([20], 20), "exceed data.max_length=16"),
        (np.zeros((2, 5, 12), np.int32), "without use_vsl"),
        (np.zeros((2, 3, 12)), "no dataset `data` of integers"),
        (np.zeros((0, 3, 12), np.int32), "has no rows"),
    ],
)
def test_what_cannot_be_learned_exactly_is_refused(data, message):
    write("data/a.h5", data)
    with pytest.raises(ZooError, match=message):
        examples(
            job(
                "model=gpt2-tiny",
                "model.vocab_size=270",
                "head=lm",
                "data=hdf5",
                "data.train=data",
                "data.max_length=16",
            )
        )


def test_bad_files_are_refused():
    def read(path, head="lm"):
        return examples(job("model=gpt2-tiny", f"head={head}", "data=hdf5", f"data.train={path}"))

    write("whole.h5", shifted([12] * 9), n_examples=10)
    Path("cut.h5").write_bytes(Path("whole.h5").read_bytes()[:-100])
    with h5py.File("link.h5", "w") as file:
        file["data"] = h5py.ExternalLink("whole.h5", "data")
    for path, message in [("whole.h5", "claims 10 examples"), ("cut.h5", "Cannot read"), ("link.h5", "file itself")]:
        with pytest.raises(ZooError, match=message):
            read(path)
    with pytest.raises(ZooError, match="Set head=lm"):
        read("whole.h5", "sft")
    with pytest.raises(ZooError, match="neither a file nor a folder"):
        config("data=hdf5", "data.train=nowhere").data.check("train")
