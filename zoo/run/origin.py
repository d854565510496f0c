"""What a job starts from: the architecture, the head and the tokenizer, each from the config or the checkpoint."""

from dataclasses import asdict, replace

from zoo.checkpoint import Checkpoint, read_companions
from zoo.checkpoint.family import declared_outputs, family_of, stored_model
from zoo.checkpoint.manifest import Manifest
from zoo.checkpoint.sources import locate
from zoo.config.head import HeadConfig
from zoo.config.model import ModelConfig
from zoo.config.record import Auto
from zoo.config.run import RunConfig
from zoo.config.validate import parse
from zoo.data import Tokenizer
from zoo.errors import ZooError, listed
from zoo.registry import Registry


def choose_model(config: RunConfig, checkpoint: Checkpoint | None, registry: Registry) -> ModelConfig:
    choice = config.model
    if checkpoint is None or not (checkpoint.config or isinstance(choice, Auto)):
        if isinstance(choice, Auto):
            raise ZooError(
                "No model is chosen. Set checkpoint= to a hub id or a folder, or model= to one of `zoo list models`."
            )
        return choice
    family = type(choice) if isinstance(choice, ModelConfig) else family_of(checkpoint.config, registry)
    if not family.reads(checkpoint.config.get("model_type")):
        raise ZooError(
            f"model={choice.name} is a {family.model_type}, but the checkpoint is a "
            f"{checkpoint.config.get('model_type')}. Leave model= out: a checkpoint supplies its architecture."
        )
    stored = asdict(stored_model(family, checkpoint.config))
    if isinstance(choice, Auto):
        return parse(family, {**stored, **choice.settings}, "model")

    preset = registry.get(ModelConfig, choice.name, "model")
    if config.checkpoint == preset.pretrained:
        # The entry's own weights: their config.json has the last word on whatever the user has not changed.
        changed = {key: value for key, value in asdict(choice).items() if value != getattr(preset, key)}
        return parse(family, {**stored, "name": choice.name, "pretrained": choice.pretrained, **changed}, "model")
    for field in structure_of(choice):
        value = getattr(choice, field)
        if value == getattr(preset, field) != stored[field]:
            raise ZooError(
                f"model={choice.name} has {field}={value}, but the checkpoint has {stored[field]}. "
                "Leave model= out: a checkpoint supplies its architecture."
            )
    return choice


def structure_of(model: ModelConfig) -> list[str]:
    """The stored fields that decide what given weights compute."""
    return [field for field in model.stored_as if not field.endswith(("_dropout", "_std"))]


def stored_head(
    choice: HeadConfig | Auto, checkpoint: Checkpoint, manifest: Manifest | None, model: ModelConfig, registry: Registry
) -> HeadConfig | None:
    """The head that the checkpoint was trained with, unless the user has chosen another."""
    wanted = (
        registry.records(HeadConfig) if isinstance(choice, Auto) else [registry.get(HeadConfig, choice.name, "head")]
    )
    if manifest is not None:
        name = manifest.head.get("name", "")
        if not isinstance(choice, Auto) and choice.name != name:
            return None
        return parse(type(registry.get(HeadConfig, name, "head")), manifest.head, "zoo.json: head")
    declared = declared_outputs(model, checkpoint.config)
    # Any checkpoint has hidden states, whatever it declares, so a head that reads only those is asked last.
    for head in sorted(wanted, key=lambda head: head.output_kind == "hidden"):
        if head.output_kind in ("hidden", *declared):
            settings = head.recognize(checkpoint)
            if settings is not None:
                return parse(type(head), {**asdict(head), **settings}, "config.json: head")
    return None


def choose_head(
    choice: HeadConfig | Auto, stored: HeadConfig | None, model: ModelConfig, registry: Registry
) -> HeadConfig:
    possible = listed(
        [head.name for head in registry.records(HeadConfig) if head.output_kind in model.architectures], 20
    )
    if isinstance(choice, Auto):
        if stored is None:
            raise ZooError(
                f"The model has no trained head that zoo knows. To train one, set head= to one of: {possible}."
            )
        preset = registry.get(HeadConfig, stored.name, "head")
        return parse(type(preset), {**asdict(preset), **choice.settings}, "head")
    if choice.output_kind not in model.architectures:
        raise ZooError(
            f"head={choice.name} needs a {choice.output_kind!r} output, which {model.model_type} lacks: "
            f"it is {'a decoder' if model.causal else 'an encoder'} without that layer. "
            f"Choose from: {possible}."
        )
    return choice


def choose_tokenizer(
    config: RunConfig, checkpoint: Checkpoint | None, model: ModelConfig, registry: Registry
) -> tuple[Tokenizer, ModelConfig]:
    """The tokenizer with the config's special tokens, and the model with a word table that covers them."""
    source = config.tokenizer or (None if checkpoint else model.pretrained)
    if source:
        path = locate(source, registry, weights=False)
        tokenizer = Tokenizer.from_files(read_companions(path if path.is_dir() else path.parent))
        if not tokenizer.size:
            raise ZooError(
                f"tokenizer={source} has no tokenizer files. Give a folder with tokenizer.json or vocab.txt."
            )
    else:
        tokenizer = Tokenizer.from_files(checkpoint.files) if checkpoint else Tokenizer.of_bytes(causal=model.causal)
    if tokenizer.size > model.vocab_size:
        if not (source or checkpoint):
            return Tokenizer(None, {}), model  # Too small even for bytes. It can still train on ready ids.
        remedy = "Use the model's own tokenizer." if checkpoint else f"Set model.vocab_size={tokenizer.size}."
        raise ZooError(f"The tokenizer has {tokenizer.size} tokens, but the model only {model.vocab_size}. {remedy}")
    tokenizer.add_special(config.special_tokens)
    return tokenizer, replace(model, vocab_size=max(model.vocab_size, tokenizer.size))
