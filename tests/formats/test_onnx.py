import pytest
import torch
import transformers

from conversions import IDS, convert, opened
from support import FAMILIES, assert_close, edit_json, reference
from zoo import ZooError
from zoo.cli import main

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
SPANS = [slice(0, 16), slice(0, 9), slice(11, 16), slice(0, 1)]


def assert_runs_as(path, model):
    """On rows padded on either side, against each row alone."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    mask = torch.zeros(len(SPANS), 16, dtype=torch.long)
    for row, span in zip(mask, SPANS, strict=True):
        row[span] = 1
    given = {
        "input_ids": IDS * mask,
        "attention_mask": mask,
        "token_type_ids": IDS % model.config.to_dict().get("type_vocab_size", 1) * mask,
    }
    given = {item.name: given[item.name] for item in session.get_inputs()}
    assert ("token_type_ids" in given) == hasattr(model.config, "type_vocab_size")
    results = session.run(None, {name: value.numpy() for name, value in given.items()})
    for row, span in enumerate(SPANS):
        expected = model(**{name: value[None, row, span] for name, value in given.items()})
        for output, result in zip(session.get_outputs(), results, strict=True):
            actual = result[row, span] if output.shape[1] == "length" else result[row]
            assert_close(torch.from_numpy(actual), expected[output.name][0])


@pytest.mark.parametrize(
    ("family", "head"),
    [
        *(
            (family, "lm" if causal else "classify")
            for family, (causal, _) in FAMILIES.items()
            if family != "xlm-roberta"
        ),
        *(("bert", head) for head in ("tag", "qa", "pretraining", "nsp")),
        ("distilbert", "embed"),
        ("modernbert", "mlm"),
        ("gpt2", "classify"),
    ],
)
def test_onnxruntime_gives_the_same_logits_on_padded_batches(family, head):
    model = reference(family, head)
    convert("reference", "a.onnx")
    onnx.checker.check_model("a.onnx")
    assert_runs_as("a.onnx", model)


def test_a_head_that_the_graph_does_not_run_is_reported(capsys):
    reference("bert", "pretraining")
    edit_json("reference/config.json", architectures=["BertForMaskedLM"])
    assert main(["convert", "reference", "a.onnx"]) == 0
    assert "cls.seq_relationship.weight" in capsys.readouterr().err
    assert_runs_as("a.onnx", transformers.BertForMaskedLM.from_pretrained("reference"))


def test_large_weights_go_into_a_file_of_their_own(monkeypatch):
    monkeypatch.setattr("zoo_plugins.formats.protobuf.MAX_INLINE", 1000)
    model = reference("gpt2", "lm").bfloat16().float()
    with pytest.raises(ZooError, match="Give a folder"):
        convert("reference", "a.onnx")
    convert("reference", "out", "--to", "onnx", "--dtype", "bf16")
    assert_runs_as("out/model.onnx", model)
    with pytest.raises(ZooError, match="reads no other ONNX file"):
        opened("out")
