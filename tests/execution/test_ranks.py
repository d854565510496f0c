"""What only several ranks can get wrong."""

import pytest
import torch
from ranks import on_ranks

import support
from support import job, read_rows, reference, run_eval, run_train, write_rows
from zoo.errors import ZooError
from zoo.run.predict import predict

TINY = "model=gpt2-tiny", "head=lm", "data=synthetic", "data.max_length=8", "data.train_rows=8", "data.eval_rows=2"
TWO = "execution.data_parallel=2"


def test_each_row_is_evaluated_and_predicted_once():
    model = reference("bert")
    texts = support.TEXTS[:5]
    ours = job("checkpoint=reference", f"data.eval={write_rows(support.ROWS[:5])}", trains=False)
    expected = torch.cat([model(**support.inputs(row)).logits for row in support.examples(ours)])
    labels = [support.LABELS[(best + bool(row)) % 3] for row, best in enumerate(expected.argmax(1).tolist())]
    rows = [{"text": text, "label": label} for text, label in zip(texts, labels, strict=True)]
    five, one = write_rows(rows, "five.jsonl"), write_rows(rows[:1], "one.jsonl")

    def run():
        assert run_eval("checkpoint=reference", TWO, f"data.eval={five}").metrics["accuracy"] == 0.2
        assert (
            run_eval("checkpoint=reference", TWO, "execution.shard=true", f"data.eval={one}", "out=one").metrics[
                "accuracy"
            ]
            == 1
        )
        predict(support.config("checkpoint=reference", TWO, f"data.input={five}"), support.REGISTRY)

    on_ranks(2, run)
    support.assert_close(torch.tensor([row["logits"] for row in read_rows("out/predictions.jsonl")]), expected)


def test_an_overflow_on_one_rank_skips_the_step_on_all():
    def run():
        ours = job(*TINY, TWO, "precision=fp16", "precision.initial_loss_scale=2")
        if ours.ranks.world.rank:
            ours.executor and ours.model.blocks[0].attention.out.weight.register_hook(lambda grad: grad / 0)
        assert not torch.tensor(ours.executor.backward(support.batches(ours), 1, 2).norm).isfinite()

    on_ranks(2, run)


def test_shards_hold_half_of_everything_above_the_threshold():
    def held(*overrides):
        config = support.config(*TINY, *overrides)
        return support.prepare(config, support.REGISTRY, trains=True, planning=True).placement.device[0].bytes

    shard = TWO, "execution.shard=true"
    assert held(TWO) == held() == 2 * held(*shard) == held(*shard, "execution.shard_threshold=99999")


def test_a_mismatch_with_torchrun_is_named(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    with pytest.raises(ZooError, match="asks for 2 ranks, and this job has 3"):
        run_train(*TINY, TWO)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["execution.tensor_parallel=3"], "does not divide the attention heads"),
        (["execution=pipeline", "execution.stages=3"], "more than the model's 2 blocks"),
    ],
)
def test_impossible_divisions_are_refused(overrides, message):
    with pytest.raises(ZooError, match=message):
        support.prepare(support.config(*TINY, *overrides), support.REGISTRY, trains=True, planning=True).load()
