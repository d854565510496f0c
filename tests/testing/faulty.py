"""A plugin in which every entry has one deliberate fault. `EXPECTED` says which check has to find it."""

import random
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from zoo.api import (
    AttentionConfig,
    BackendConfig,
    Command,
    Format,
    OptimizerConfig,
    Recipe,
    ScheduleConfig,
    hookimpl,
    record,
)
from zoo.checkpoint import Key
from zoo.nn import Model, Optimizer, Products, Stage, on_rectangles, plain_attention
from zoo.testing.parts import PlainBackend
from zoo_plugins.heads.sequence import Regress
from zoo_plugins.heads.sequence.regress import Regression
from zoo_plugins.models.gpt2 import Gpt2

ENTRIES, EXPECTED = [], []


def fault(kind, name, entry, check, cause):
    ENTRIES.append((kind, name, entry))
    EXPECTED.append((f"{kind}/{name}", check, cause))


class Extra(Stage):
    """A last block without weights."""

    def __init__(self, function, narrows):
        super().__init__()
        self.function, self.narrows = function, narrows

    def forward(self, x, batch):
        return self.function(self, x, batch)


def family(name, check, cause, *, last=None, narrows=False, change=None, base=Gpt2, **settings):
    @record
    class Family(base):
        model_type = name

        def assemble(self, output):
            model = super().assemble(output)
            if change:
                change(model.blocks[0])
            blocks = [*model.blocks, *([Extra(last, narrows)] if last else [])]
            return Model(model.embeddings, blocks, model.readout, model.norm)

    sizes = {"vocab_size": 300, "hidden_size": 16, "num_layers": 1, "num_heads": 2, "max_positions": 64}
    fault("models", name, Family(**sizes | settings), check, cause)


@record
class Unstored(Gpt2):
    def stored_config(self, output):
        return {key: value for key, value in super().stored_config(output).items() if key != "activation_function"}


@record
class Unfaithful(Gpt2):
    def keys(self, output):
        class Lossy(Key):
            def store(self, tensor):
                return super().store(tensor.map(lambda values: values.round(2), tensor.dtype))

        table = super().keys(output)
        return replace(table, keys=[Lossy("norm", "transformer.ln_f"), *table.keys])


def previous(stage, x, batch):
    """Each token also sees the one before it in its row."""
    return x + x.roll(1, 0) * (batch.positions > 0)[:, None]


def own_dropout(stage, x, batch):
    return x + random.random() * x.roll(1, 1) if stage.training else x


def fp32_only(block):
    block.attention.out.forward = lambda x: x @ block.attention_norm.weight.diag()


def bypass(block):
    block.feed_forward.forward = lambda x: block.feed_forward.down(x @ block.feed_forward.up.weight.T)


def unset_bias(block):
    block.attention_norm.reset_parameters = lambda: nn.init.ones_(block.attention_norm.weight)


family("unset", "first values are set", "does not set blocks.0.attention_norm.bias", change=unset_bias)
family("leaky", "rows are independent", "packed with", last=lambda stage, x, batch: x + x.roll(1, 0))
family("narrow", "wanted tokens match", "wants only some", last=lambda s, x, b: x[: len(b.narrow(x))], narrows=True)
family("peeking", "is causal", "later tokens", change=lambda block: setattr(block.attention, "causal", False))
family("shifting", "cached equals uncached", "One token at a time", last=previous)
family("sound", "kernels agree", "attention_kernel=unscaled")
family("wide", "bf16 is near fp32", "faulty.py, line", change=fp32_only)
family("random", "phased equals default", "draw only from torch", last=own_dropout)
family("bypassing", "lora merges", "never read its weight", change=bypass)
family("unstored", "saves and loads exactly", "stored_as", base=Unstored, activation="relu")
family("lossy", "saves and loads exactly", "norm.weight: off by", base=Unfaithful)
family("huge", "rows are independent", "no tiny entry", hidden_size=4096)


def head(name, check, cause, loss):
    class Faulty(Regression):
        def __init__(self, config, setup):
            super().__init__(config, setup)
            # Learned from the data, and kept nowhere.
            self.mean = 0.5 if setup.collect(lambda table: table.columns["label"]) else 0

        def loss(self, scores, targets):
            return loss(self, (scores - targets).square())

    @record
    class Head(Regress):
        def build(self, setup):
            return Faulty(self, setup)

    fault("heads", name, Head(), check, cause)


head("mean", "split does not matter", "as a sum", lambda task, errors: errors.mean())
head("detached", "overfits a tiny batch", "went only from", lambda task, errors: errors.detach().sum())
head("forgetful", "scores the same once saved", "Task.config", lambda task, errors: (errors + task.mean).sum())


def optimizer(name, check, cause, direction, *, clips=True):
    class Rule(Optimizer):
        elementwise, calls = True, 0

        def initial_state(self, weight, hidden):
            return {"sum": torch.zeros_like(weight)}

        def apply(self, update):
            for weight, grad, state in zip(update.weights, update.grads, update.states, strict=True):
                self.calls += 1
                grad = grad / update.grad_divisor if clips else grad
                weight.sub_(direction(self, grad, state["sum"]), alpha=update.lr)

    @record
    class Config(OptimizerConfig):
        def build(self):
            return Rule()

    fault("optimizers", name, Config(), check, cause)


def by_address(rule, grad, total):
    """Goes by where the state lies, which changes when it is moved."""
    seen = vars(rule).setdefault("seen", {})
    known = total.data_ptr() in seen
    seen[total.data_ptr()] = total
    return grad * (1 + known)


optimizer("uphill", "lowers the loss", "the loss went from", lambda rule, grad, total: -grad)
optimizer("unclipped", "obeys clipping", "grad_divisor", lambda rule, grad, total: grad, clips=False)
optimizer("normed", "is elementwise as declared", "elementwise = False", lambda rule, grad, total: grad / grad.norm())
optimizer("counting", "resumes exactly", "update.states", lambda rule, grad, total: grad / rule.calls)
optimizer("addressed", "phased equals default", "keep no reference", by_address)


def attention(change=dict, masked=True):
    def attend(q, k, v, rectangle, options):
        return plain_attention(q, k, v, rectangle.mask(options, q) if masked else None, replace(options, **change()))

    return attend


def kernel(name, check, cause, attend):
    @record
    class Kernel(AttentionConfig):
        def build(self, backend):
            return on_rectangles(attend)

    fault("attention_kernels", name, Kernel(), check, cause)


kernel("unscaled", "attention matches", "output: off by", attention(lambda: {"scale": 1}))
kernel("undropped", "dropout follows the seed", "no effect", attention(lambda: {"dropout": 0}))


def backend(name, check, cause, **methods):
    @record
    class Config(BackendConfig):
        def build(self):
            return type("Faulty", (PlainBackend,), {key: staticmethod(value) for key, value in methods.items()})()

    fault("backends", name, Config(), check, cause)


SLOPPY = Products(input_grad=lambda grad, weight: (grad.bfloat16() @ weight.bfloat16()).to(grad.dtype))
backend("sloppy", "products match", "float32 is wrong. input_grad", products=lambda dtype: SLOPPY)
backend("unmasked", "attention matches", "causal=True is wrong", attend=attention(masked=False))
backend("unseeded", "dropout follows the seed", "different masks", seed=lambda seed: torch.seed())
backend("mute", "trains like the reference", "execution=phased", to_host=lambda tensor, into=None: tensor.clone())


@record
class Sinking(ScheduleConfig):
    def decay(self, progress):
        return 0.5 - progress


@record
class Greedy(Format):
    read = write = None

    def matches(self, path):
        return path.name.startswith("zoo-check")


@record
class Mistyped(ScheduleConfig):
    steps: int = "many"


fault("schedules", "sinking", Sinking(), "rates are finite", "the rate is -")
fault("formats", "greedy", Greedy(), "claims no empty folder", "empty folder")
fault("recipes", "lost", Recipe(path=Path("absent.yaml")), "composes", "absent.yaml")
fault("commands", "lost", Command(function="zoo:absent"), "function exists", "absent")
ENTRIES.append(("schedules", "mistyped", Mistyped()))
EXPECTED.append(("file:faulty.py", "entries can be chosen", "mistyped.steps='many'"))


def hook(kind):
    return hookimpl(lambda register: [register(name, entry, "") for own, name, entry in ENTRIES if own == kind])


globals().update({f"zoo_{kind}": hook(kind) for kind, _, _ in ENTRIES})
