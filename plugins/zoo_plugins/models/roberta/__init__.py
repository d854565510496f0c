"""RoBERTa and XLM-R: the configs and the catalogue."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from zoo.api import Count, ModelConfig, Output, Register, Steps, architectures, hookimpl, record
from zoo_plugins.models.bert import Encoder

if TYPE_CHECKING:
    from zoo.checkpoint import KeyTable
    from zoo.nn import Model


@record
class Roberta(Encoder):
    model_type = "roberta"
    architectures = architectures("Roberta", "masked")

    vocab_size: Count = 50265
    # The padding token. Positions are numbered from just past it.
    padding_id: Steps = 1

    @property
    def context_length(self) -> int:
        """Positions are numbered from just past the padding id."""
        return self.max_positions - self.padding_id - 1

    def assemble(self, output: Output) -> Model:
        from zoo_plugins.models.roberta.model import build

        return build(self, output)

    def keys(self, output: Output) -> KeyTable:
        from zoo_plugins.models.roberta.keys import key_table

        return key_table(self, output)


@record
class XlmRoberta(Roberta):
    model_type = "xlm-roberta"
    architectures = architectures("XLMRoberta", "masked")

    vocab_size: Count = 30522


@hookimpl
def zoo_models(register: Register[ModelConfig]) -> None:
    for family, vocabulary, text in (
        (Roberta, 50265, "RoBERTa, English"),
        (XlmRoberta, 250002, "XLM-R, 100 languages"),
    ):
        base = family(vocab_size=vocabulary, max_positions=514, num_segments=1, norm_eps=1e-5)
        tiny = replace(
            base,
            vocab_size=512,
            hidden_size=64,
            num_layers=2,
            num_heads=4,
            ffn_size=256,
            max_positions=129,
            padding_id=0,
        )
        large = replace(base, hidden_size=1024, num_layers=24, num_heads=16, ffn_size=4096)
        register(f"{family.model_type}-tiny", tiny, "2 layers and no weights, for trying things out")
        for size, model in (("base", base), ("large", large)):
            name = f"{family.model_type}-{size}"
            register(name, replace(model, pretrained=f"FacebookAI/{name}"), f"{text}, {model.num_layers} layers")
