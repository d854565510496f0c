"""A training run, from its start or its newest checkpoint to the files that it leaves."""

import logging
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from zoo.config.run import RunConfig
from zoo.errors import ZooError, listed
from zoo.registry import Registry
from zoo.run import plan
from zoo.run.best import Best
from zoo.run.evaluate import Evaluation
from zoo.run.journal import Journal
from zoo.run.launch import on_all_ranks
from zoo.run.loop import Course, Loop
from zoo.run.output import CONFIG, Output, Result
from zoo.run.prepare import prepare
from zoo.run.progress import progress
from zoo.run.report import page
from zoo.run.saving import save
from zoo.run.state import State, newest_state
from zoo.run.steps import Position
from zoo.run.stopping import Stopped, deferred_signals

log = logging.getLogger(__name__)


@on_all_ranks
def train(config: RunConfig, registry: Registry, *, owns_process: bool = False) -> Result:
    def course_for(config: RunConfig) -> Course:
        course = Course(prepare(config, registry, trains=True, owns_process=owns_process))
        plan.check(course.job, course.examples, config)
        return course

    output = Output(config, trains=True)
    course = course_for(config)
    with output.hold(), course.job.runtime.backend.reusing_memory():
        state = course.job.ranks.world.exchange(newest_state(output.checkpoints, overwrite=config.overwrite))[0]
        if state:
            pinned = state.identity.pinned(config, course.job.config)
            resumed = course if pinned == config else course_for(pinned)
            if not (conflicts := state.identity.conflicts(resumed.job.config, resumed.identity)):
                return _complete(resumed, state, output)
            cause = f"{config.out} holds an unfinished run, and this one differs from it in {listed(conflicts)}."
            if not config.overwrite:
                raise ZooError(f"{cause} Undo that to continue it, choose another out=, or set overwrite=true.")
            log.warning(f"{cause} Starting again.")
        return _complete(course, None, output)


def _complete(course: Course, state: State | None, output: Output) -> Result:
    job, config, checkpoints = course.job, course.job.config, output.checkpoints
    _announce(course, state)
    at, rows = (state.position, state.rows()) if state else (Position.first(config.precision), [])
    job.load(state.tensors() if state else None)
    checkpoints.rewind(at.step)
    write_model, best = partial(save, job), None
    if config.train.best_metric and course.held_out:
        best = Best(job, course.held_out, checkpoints, write_model)
    output.begin(config, rows)
    journal = Journal(output, rows)

    with deferred_signals() as signals:
        loop = Loop(course, at, checkpoints, journal, best, signals)
        with _losing_nothing(loop):
            loop.run()
            folder, step, final = _outcome(loop, write_model)
        cut = course.examples.truncated + (course.held_out.truncated if course.held_out else 0)
        result = output.result(job, final.metrics, steps=at.step, tokens=at.tokens, seconds=at.seconds, truncated=cut)
        if best:
            result = replace(result, best_step=step)
            log.info(f"The model is that of step {step}, the best by {config.train.best_metric}.")
        if job.ranks.leads:
            output.publish(folder, result, page(job, result, journal.rows, final.confusion))
        loop.heed_signals()
    return result


def _announce(course: Course, state: State | None) -> None:
    config = course.job.config
    columns = listed(f"{role} from {name!r}" for role, name in course.job.inputs.columns.used.items())
    where = f"in {config.precision.name} on {config.backend.name}"
    log.info(f"Training head={config.head.name} on {len(course.examples):,} examples ({columns}), {where}.")
    if state:
        log.info(f"Resuming after step {state.position.step} of {course.total}.")
        if moves := state.identity.moves(config):
            log.info(f"Changed since then: {listed(moves)}. Rounding and dropout masks may differ from here on.")


@contextmanager
def _losing_nothing(loop: Loop) -> Iterator[None]:
    """A failure may come in the middle of an update, so only a signal leaves a state that is fit to save."""
    job = loop.course.job
    try:
        yield
    except Stopped:
        loop.save()
        recipe = shlex.quote(f"recipe={Path(job.config.out, CONFIG)}")
        log.warning(f"Saved after step {loop.at.step} of {loop.course.total}. To continue: zoo train {recipe}")
        job.ranks.world.exchange(None)  # The first rank to leave ends the others.
        raise
    except Exception:
        if intact := loop.checkpoints.newest():
            log.warning(f"Intact: {listed(intact)}.")
        raise


def _outcome(loop: Loop, write_model: Callable[[Path], None]) -> tuple[Path, int, Evaluation]:
    """The folder, the step and the evaluation of the model to keep."""
    course, step, best = loop.course, loop.at.step, loop.best
    if not loop.at.updates:
        raise ZooError("Every step overflowed and was skipped. Lower precision.initial_loss_scale.")

    def write() -> None:
        with loop.checkpoints.writing("last", step) as folder:
            write_model(folder)

    if step == course.total:
        # Saved first, so that a failed evaluation costs no training.
        course.job.executor.snapshot.export(write)
        last = Evaluation({"loss": loop.journal.rows[-1]["loss"]}, None)
        if course.held_out:
            with progress("eval", len(course.held_out)) as report:
                last = loop.evaluate(course.held_out, report)
        if not (best and best.step) or best.is_beaten_by(last):
            return loop.checkpoints.path("last", step), step, last
    assert best is not None
    return loop.checkpoints.path("best", best.step), best.step, best.evaluation
