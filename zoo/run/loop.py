"""The training loop: steps, and between them evaluations, checkpoints and a look at the signals."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from zoo.data import Dataset
from zoo.data.batching import Sampler
from zoo.errors import ZooError, listed
from zoo.run.best import Best
from zoo.run.checkpoints import Checkpoints
from zoo.run.evaluate import Evaluation, measure
from zoo.run.identity import Identity
from zoo.run.job import Job
from zoo.run.journal import Journal
from zoo.run.progress import Report, progress
from zoo.run.state import save_state
from zoo.run.steps import Position, steps
from zoo.run.stopping import Stopped

log = logging.getLogger(__name__)


class Course:
    """What a job is to train on, and for how long. No weights are loaded for this."""

    def __init__(self, job: Job) -> None:
        settings = job.config.train
        examples, held_out = job.inputs.dataset("train"), job.inputs.dataset("eval")
        assert examples is not None
        if (settings.eval_every or settings.best_metric) and not held_out:
            key = "eval_every" if settings.eval_every else "best_metric"
            raise ZooError(f"train.{key} is set, but there is no data to evaluate on. Set data.eval.")
        self.job, self.examples, self.held_out = job, examples, held_out
        self.sampler = Sampler(len(examples), settings.batch_size, job.config.seed, shuffle=settings.shuffle)
        self.total = settings.max_steps or math.ceil(settings.epochs * self.sampler.steps_per_epoch)
        self.eval_every = settings.eval_every or (self.sampler.steps_per_epoch if settings.best_metric else None)
        self.identity = Identity.of(job, examples, held_out)


@dataclass
class Loop:
    """Every rank makes the same calls. Any of them but `save` may raise `Stopped`."""

    course: Course
    at: Position
    checkpoints: Checkpoints
    journal: Journal
    best: Best | None
    signals: Sequence[int]

    def __post_init__(self) -> None:
        self._job, self._world = self.course.job, self.course.job.ranks.world
        self._saved_step, self._saved_time = self.at.step, time.monotonic()

    def run(self) -> None:
        """To the last step, or until `train.patience` runs out."""
        course, at, best = self.course, self.at, self.best
        rows = steps(self._job, course.examples, course.sampler, course.total, at)
        with progress("train", course.total, at.step) as report:
            while at.step < course.total:
                if course.held_out and course.eval_every and at.step and at.step % course.eval_every == 0:
                    found = self.evaluate(course.held_out)
                    log.info(f"Step {at.step}: {listed(f'{key} {value:.4f}' for key, value in found.metrics.items())}")
                    if best and best.is_beaten_by(found):
                        best.keep(at.step, found)
                    if best and best.is_stale(self.journal.rows):
                        log.info(f"Stopping early: no evaluation has been better since step {best.step}.")
                        return
                self.journal.add(row := next(rows))
                report(at.step, at.tokens / at.seconds, row["loss"])
                self.heed_signals()
                if self._world.exchange(self._is_due())[0]:
                    self.save()

    def evaluate(self, examples: Dataset, report: Report | None = None) -> Evaluation:
        def between_batches(done: int, speed: float, loss: float | None) -> None:
            if report:
                report(done, speed, loss)
            self.heed_signals()

        found = measure(self._job, examples, between_batches)
        self.journal.add({"step": self.at.step, "eval": found.metrics})
        return found

    def heed_signals(self) -> None:
        for numbers in self._world.exchange(self.signals):
            if numbers:
                raise Stopped(numbers[0])

    def save(self) -> None:
        if self.at.step > self._saved_step:
            save_state(self._job, self.checkpoints, self.at, self.course.identity, self.journal.rows)
            self._saved_step, self._saved_time = self.at.step, time.monotonic()

    def _is_due(self) -> bool:
        settings, step = self._job.config.train, self.at.step
        is_late = time.monotonic() - self._saved_time >= 60 * (settings.save_minutes or math.inf)
        is_counted = settings.save_every is not None and step % settings.save_every == 0
        return (is_late or is_counted) and step < self.course.total
