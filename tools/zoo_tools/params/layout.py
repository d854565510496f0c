"""Where the two styles of params file keep each kind of setting."""

from dataclasses import dataclass
from typing import Any

from zoo.api import ZooError
from zoo_plugins.params.section import Section


@dataclass(frozen=True)
class Layout:
    """In a legacy file several of these are the same section."""

    legacy: bool
    model: Section
    # Seed and output folder.
    run: Section
    loop: Section
    # The optimizer's name is under `optimizer_type`, and each schedule's under `scheduler`.
    optimizer: Section
    schedules: list[Section]
    precision: Section
    # Loss scale and clipping.
    gradients: Section
    checkpoint: Section
    # The checkpoint to start from.
    start: Section
    callbacks: Section
    train_input: Section
    eval_input: Section


def layout_of(root: Section) -> Layout:
    if "trainer" in root:
        return _trainer(root.child("trainer"))
    if "model" not in root:
        raise ZooError("there is neither `model` nor `trainer` at the top. Give a Cerebras params file.")
    model, optimizer, run = root.child("model"), root.child("optimizer"), root.child("runconfig")
    scheduled = isinstance(optimizer.values.get("learning_rate"), list | dict)
    return Layout(
        legacy=True,
        model=model,
        run=run,
        loop=run,
        optimizer=optimizer,
        schedules=optimizer.children("learning_rate") if scheduled else [],
        precision=model,
        gradients=optimizer,
        checkpoint=run,
        start=run,
        callbacks=root.child("callbacks"),
        train_input=root.child("train_input"),
        eval_input=root.child("eval_input"),
    )


def _trainer(trainer: Section) -> Layout:
    init, fit = trainer.child("init"), trainer.child("fit")
    precision = init.child("precision")
    held_out = fit.children("val_dataloader")
    if len(held_out) > 1:
        fit.refuse("val_dataloader", "zoo evaluates on one data set")
    callbacks: dict[str, Any] = {}
    for callback in init.take("callbacks", list[dict[str, Any] | str], []):
        for name, arguments in ({callback: None} if isinstance(callback, str) else callback).items():
            if name in callbacks and not name.endswith("Flags"):
                init.refuse("callbacks", f"{name} appears twice")
            callbacks[name] = arguments or {}
    schedules = named(init, "schedulers", "scheduler")
    optimizers = named(init, "optimizer", "optimizer_type")
    if len(schedules) > 1:
        init.refuse("schedulers", "Put them in one SequentialLR, or in one ChainedLR")
    return Layout(
        legacy=False,
        model=init.child("model"),
        run=init,
        loop=init.child("loop"),
        optimizer=optimizers[0] if optimizers else init.child("optimizer"),
        schedules=schedules,
        precision=precision,
        gradients=precision,
        checkpoint=init.child("checkpoint"),
        start=fit,
        callbacks=Section(callbacks, init.name("callbacks"), init.findings),
        train_input=fit.child("train_dataloader"),
        eval_input=held_out[0] if held_out else fit.child("val_dataloader"),
    )


def named(section: Section, key: str, under: str) -> list[Section]:
    """`Name: {arguments}`, alone or in a list, as sections of the arguments with the name added."""
    found = []
    for outer in section.children(key):
        if len(outer.values) != 1:
            raise ZooError(f"{outer.path} must hold one name, with that one's arguments under it.")
        [name] = outer.values
        found.append(outer.child(name))
        found[-1].values[under] = name
    return found
