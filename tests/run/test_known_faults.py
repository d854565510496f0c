"""Silent faults that users of other trainers have met."""

import numpy as np
import pytest
import torch
from torch import nn

import support
from support import assert_close, job, reference, reference_loss, write_rows
from zoo.data import Example


def example(*ids, target=0):
    return Example(np.array(ids), target=target)


@pytest.mark.parametrize("rows_per_pass", [1, 2, 4])
@pytest.mark.parametrize(("family", "head"), [("gpt2", "lm"), ("gpt2", "classify"), ("bert", "classify")])
def test_accumulation_divides_by_the_targets_of_the_whole_step(family, head, rows_per_pass):
    model = reference(family, head)
    # With lm these have 1, 3, 9, 27, 5 and no targets. The last rows are left over, or alone in their micro-batch.
    rows = [example(*range(5, 6 + count), target=None if head == "lm" else count % 3) for count in (1, 3, 9, 27, 5, 0)]
    settings = f"data.train={write_rows()}", "model.dropout=0", f"execution.micro_batch_size={rows_per_pass}"
    ours = job("checkpoint=reference", *settings)
    loss, _, grads = support.gradients(ours, rows)
    expected = reference_loss(model, head, [ours.task.batch(rows, None)])
    expected.backward()
    assert loss == pytest.approx(expected.item(), abs=1e-5)
    assert_close(grads, {name: parameter.grad for name, parameter in model.named_parameters()}, 2e-5)


@pytest.mark.parametrize("kernel", ["default", "compatible"])
@pytest.mark.parametrize("family", ["bert", "modernbert", "gpt2", "mistral"])
def test_packed_rows_do_not_see_each_other(family, kernel):
    reference(family)
    ours = job("checkpoint=reference", f"data.eval={write_rows()}", f"attention_kernel={kernel}", trains=False)
    executor, row = ours.executor, example(9, 8, 7, 6)

    def last_logits(*rows):
        return executor.evaluate([ours.task.batch(rows, None)])[0].rows[-1]

    for neighbour in (example(20, 21, 22, 23), example(30, 31, 32, 33, 34, 35), example(40)):
        assert_close(last_logits(neighbour, row), last_logits(row), 1e-5)


def test_an_end_token_that_doubles_as_padding_is_still_learned():
    reference("gpt2", "lm", pad_token_id=0)
    settings = "checkpoint=reference", f"data.train={write_rows([{'text': 'ab'}, {'text': 'c'}])}"
    settings += ("special_tokens.pad_token='<|endoftext|>'",)
    ours = job(*settings)
    [batch] = support.batches(ours)
    a, b, c = (ours.tokenizer.backend.token_to_id(letter) for letter in "abc")
    assert batch.tokens.ids.tolist() == [a, b, 0, c, 0]
    assert batch.targets["next"].tolist() == [b, 0, 0]

    support.run_train(*settings, "train.max_steps=40", "optimizer.lr=1e-2", "model.dropout=0")
    trained = support.transformers.AutoModelForCausalLM.from_pretrained("out/model")
    assert trained.generate(torch.tensor([[a]]), max_new_tokens=9, do_sample=False).tolist() == [[a, b, 0]]


def test_a_decoder_pools_its_last_real_token_even_if_that_is_the_padding_token():
    model = reference("gpt2", pad_token_id=0)
    ours = job("checkpoint=reference", f"data.eval={write_rows()}", trains=False)
    row = example(5, 6, 0)
    expected = model.score(model.transformer(**support.inputs(row)).last_hidden_state[0, -1])
    executor, longer = ours.executor, example(*range(1, 8))
    for rows, index in (([row], 0), ([longer, row], 1), ([row, longer], 0)):
        assert_close(executor.evaluate([ours.task.batch(rows, None)])[0].rows[index], expected.detach().numpy(), 1e-5)


class Whitener(nn.Module):
    """A norm that neither its class nor its names give away."""

    def __init__(self):
        super().__init__()
        self.knob = nn.Parameter(torch.empty(64))

    def reset_parameters(self):
        nn.init.ones_(self.knob)


def step_with(ours, gradient, step, **settings):
    for weight in ours.executor.weights.values():
        if weight.trains:
            weight.pieces[0].collect(torch.full_like(weight.parameter, gradient))
    ours.executor._finish({}, 1)
    ours.executor.update(ours.optimizer, step, grad_divisor=1.0, **settings)


def test_weight_decay_spares_norms_and_biases_and_hits_a_tied_table_once():
    ours = job("model=gpt2-tiny", "head=lm", "data=synthetic")
    ours.model.norm = Whitener()
    before = {name: weight.read("master").add_(0.5).clone() for name, weight in ours.executor.weights.items()}
    step_with(ours, 0.0, 1, lr=0.1, weight_decay=0.5)
    for name, parameter in ours.model.named_parameters():
        spared = "norm" in name or name.endswith("bias")
        assert_close(parameter.data, before[name] * (1 if spared else 0.95), 1e-6)
    assert ours.model.readout.weight is ours.model.embeddings.words.weight


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16", "cbfloat16"])
def test_small_updates_are_not_rounded_away(precision):
    ours = job("model=gpt2-tiny", "head=lm", "data=synthetic", f"precision={precision}")
    name = "blocks.0.attention.out.weight"
    ours.model.requires_grad_(False).get_parameter(name).requires_grad_()
    master = ours.executor.weights[name].read("master").fill_(1)
    for step in range(1, 1001):
        step_with(ours, 1.0, step, lr=1e-5, weight_decay=0)
    assert ours.executor.snapshot.parameters()[name].read().mean() == pytest.approx(0.990, abs=0.001)
    used = ours.model.get_parameter(name)
    assert used.dtype == ours.runtime.dtype
    assert torch.equal(used, master.to(used.dtype))


def test_rotary_angles_stay_in_fp32():
    ours = job("model=llama-tiny", "head=lm", "data=synthetic", "precision=bf16")
    ours.load()
    cos, _ = ours.model.bfloat16().blocks[0].attention.rotary.tables(torch.tensor([4095]), torch.bfloat16)
    expected = np.cos(4095 / 10000 ** (np.arange(8) / 8))
    assert cos[0, 0, :8].tolist() == pytest.approx(expected, abs=0.004)


def test_an_added_token_does_not_swamp_a_language_model_whose_logits_share_an_offset():
    model = reference("gpt2", "lm", vocab_size=len(support.Tokenizer.of_bytes(causal=True).backend.get_vocab()))
    model.transformer.wte.weight.data[:, 0], model.transformer.ln_f.bias.data[0] = 1, -100
    model.save_pretrained("reference")
    settings = "checkpoint=reference", f"data.train={write_rows()}", "model.dropout=0"
    with_token = support.gradients(job(*settings, "special_tokens.pad_token='<new>'"))[0]
    assert with_token == pytest.approx(support.gradients(job(*settings))[0], abs=0.5)
