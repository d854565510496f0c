"""LoRA (Hu et al. 2022): freezes a model on the meta device, and hangs adapters on its layers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from torch import nn

from zoo.adapt.layers import AddedRows, Factors, LinearAdapter, TableFactors
from zoo.adapt.targets import Target, claim, targets
from zoo.checkpoint import Key, KeyTable
from zoo.config.adapt import Lora
from zoo.config.model import ModelConfig, Output
from zoo.errors import ZooError
from zoo.nn import Model, VocabularyReadout

# Outputs whose layers belong to one task. They train whole even if the checkpoint has them.
SCORES = ("sequence", "token", "span")


@dataclass(frozen=True)
class AdaptedKeys(KeyTable):
    """A family's keys, and a stored name for each of the adapters' parameters."""

    adapters: Mapping[str, str] = field(default_factory=dict)

    def find(self, parameter: str) -> tuple[Key, list[str]]:
        if stored := self.adapters.get(parameter):
            return Key(parameter, stored), [stored]
        return super().find(parameter)


@dataclass(frozen=True)
class Adaptation:
    keys: AdaptedKeys
    records: Mapping[Target, Lora]
    # By stored name, what else differs from the base: whole modules, and the biases of frozen vocabulary readouts.
    modules: Sequence[str]
    biases: Sequence[str]
    # The added tokens, and the word tables in which their rows train. A tied pair has one change, under its first name.
    added: Sequence[int]
    tables: Sequence[Target]


def factor_names(target: Target) -> tuple[str, str]:
    a, b = (f"lora_embedding_{letter}" if target.is_lookup else f"lora_{letter}.weight" for letter in "AB")
    return f"{target.stored}.{a}", f"{target.stored}.{b}"


def change_name(table: Target) -> str:
    return f"{table.stored}.added_rows"


def adapt(
    model: Model, config: ModelConfig, output: Output, records: Sequence[Lora], new: Collection[str], added: list[int]
) -> Adaptation:
    """`new` names the parameters that the checkpoint lacks, and `added` the tokens."""
    keys, parameters = config.keys(output), dict(model.named_parameters())
    stored = {parameter: keys.find(name)[1] for name, parameter in parameters.items()}
    for name, parameter in parameters.items():
        is_score = output.kind in SCORES and name.startswith("readout.")
        is_score = is_score and not stored[parameter][0].startswith(keys.prefix)
        parameter.requires_grad_(parameter.requires_grad and (is_score or name in new))

    readouts = [m for m in model.modules() if isinstance(m, VocabularyReadout) and not m.weight.requires_grad]
    biases = [stored[m.bias][0] for m in readouts if m.bias is not None and (m.bias.requires_grad or added)]
    changed = [parameter for parameter in stored if parameter.requires_grad]
    changed += (parameters[f"{fold.norm}.bias"] for fold in keys.folds if f"{fold.linear}.bias" in parameters)
    modules = [name.rpartition(".")[0] for parameter in changed for name in stored[parameter] if name not in biases]

    free = [target for target in targets(model, keys, config, output) if not target.layer.weight.requires_grad]
    claimed = claim(records, free)
    _require_untying(claimed, free, config)
    tables = [target for target in free if added and target.is_table and target.rows == config.vocab_size]
    names = _hang_factors(claimed) | _hang_rows(tables, added)
    adapters = {name: names[parameter] for name, parameter in model.named_parameters() if parameter in names}
    return Adaptation(AdaptedKeys(**vars(keys), adapters=adapters), claimed, modules, biases, added, tables)


def _require_untying(claimed: Collection[Target], free: Sequence[Target], config: ModelConfig) -> None:
    for target in claimed if config.fixed.get("tie_word_embeddings") else ():
        if any(other.layer is not target.layer and other.layer.weight is target.layer.weight for other in free):
            raise ZooError(
                f"LoRA on {target.stored} would untie the word table from the output layer, and {config.model_type} "
                "cannot be saved so. Leave it out of lora.target_modules and lora.target_names."
            )


def _hang_factors(claimed: Mapping[Target, Lora]) -> dict[nn.Parameter, str]:
    names: dict[nn.Parameter, str] = {}
    for target, record in claimed.items():
        layer, scale, width = target.layer, (record.alpha or record.r) / record.r, target.layer.weight.shape[1]
        factors: Factors
        if target.is_lookup:
            factors = layer.lora = TableFactors(target.rows, width, record.r, scale)
            layer.register_forward_hook(layer.lora.after_lookup)
        else:
            factors = Factors(width, target.rows, record.r, scale, record.dropout, target.start)
            if not (target.is_table or hasattr(layer, "lora")):
                layer.lora = LinearAdapter()
                layer.lora.hang_on(layer)
            (layer.terms if target.is_table else layer.lora).append(factors)
        names.update(zip((factors.a, factors.b), factor_names(target), strict=True))
    return names


def _hang_rows(tables: Sequence[Target], added: Sequence[int]) -> dict[nn.Parameter, str]:
    names: dict[nn.Parameter, str] = {}
    by_weight: dict[nn.Parameter, AddedRows] = {}
    for table in tables:
        layer = table.layer
        rows = by_weight.setdefault(layer.weight, AddedRows(added, layer.weight))
        names.setdefault(rows.change, change_name(table))
        if isinstance(layer, VocabularyReadout):
            layer.terms.append(rows)
        else:
            layer.added = rows
            layer.register_forward_hook(rows.after_lookup)
    return names
