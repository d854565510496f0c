"""The best model so far by `train.best_metric`, and when to stop waiting for a better one."""

import json
import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from zoo.checkpoint import json_text
from zoo.data import Dataset
from zoo.errors import ZooError, suggest
from zoo.nn import Confusion
from zoo.run.checkpoints import Checkpoints, damage, seal
from zoo.run.evaluate import Evaluation, measure
from zoo.run.job import Job
from zoo.run.output import Row

log = logging.getLogger(__name__)

_EVALUATION = "evaluation.json"
# By the end of a metric's name.
_LOWEST = ("loss", "perplexity", "mae")
_HIGHEST = ("accuracy", "f1", "precision", "recall", "exact_match", "pearson", "spearman")
_FEW_EXAMPLES = 16


class Best:
    """Every rank makes the same calls. `write_model` fills a folder, inside `Snapshot.export`."""

    def __init__(
        self, job: Job, held_out: Dataset, checkpoints: Checkpoints, write_model: Callable[[Path], None]
    ) -> None:
        settings = job.config.train
        assert settings.best_metric is not None
        self._job, self._checkpoints, self._write_model = job, checkpoints, write_model
        self._metric = settings.best_metric
        _check_metric(job, held_out, self._metric)
        if not (settings.best_is or self._metric.endswith(_LOWEST + _HIGHEST)):
            raise ZooError(f"Is more {self._metric} better? Set train.best_is to highest or lowest.")
        lowest = settings.best_is == "lowest" if settings.best_is else self._metric.endswith(_LOWEST)
        self._sign = -1 if lowest else 1
        self.step, self.evaluation = job.ranks.world.exchange(self._stored())[0]

    def is_beaten_by(self, evaluation: Evaluation) -> bool:
        """The earlier of two equals stays."""
        return self._score(evaluation) > self._score(self.evaluation)

    def keep(self, step: int, evaluation: Evaluation) -> None:
        def write() -> None:
            confusion = evaluation.confusion
            table = confusion and {"labels": list(confusion.labels), "counts": confusion.counts.tolist()}
            with self._checkpoints.writing("best", step) as folder:
                self._write_model(folder)
                (folder / _EVALUATION).write_text(json_text({"metrics": evaluation.metrics, "confusion": table}))
                seal(folder)
            self._checkpoints.prune(self._job.config.train.keep_checkpoints)

        self._job.executor.snapshot.export(write)
        self.step, self.evaluation = step, evaluation

    def is_stale(self, rows: Sequence[Row]) -> bool:
        since = sum("eval" in row and row["step"] > self.step for row in rows)
        return self.step > 0 and since >= (self._job.config.train.patience or math.inf)

    def _score(self, evaluation: Evaluation) -> float:
        """A metric can be undefined for a while, as a correlation with a constant is."""
        return self._sign * evaluation.metrics.get(self._metric, -self._sign * math.inf)

    def _stored(self) -> tuple[int, Evaluation]:
        """Step 0 stands for none."""
        for step in reversed(self._checkpoints.steps("best")):
            folder = self._checkpoints.path("best", step)
            if problem := damage(folder, [_EVALUATION]):
                log.warning(f"{folder} is damaged, and no longer counts as the best: {problem}.")
                self._checkpoints.keep("best", range(step))
                continue
            values = json.loads((folder / _EVALUATION).read_bytes())
            table = values["confusion"]
            return step, Evaluation(values["metrics"], table and Confusion(table["labels"], np.array(table["counts"])))
        return 0, Evaluation({}, None)


def _check_metric(job: Job, held_out: Dataset, metric: str) -> None:
    """Before any training. A few examples usually show that the task has the metric."""
    for examples in (held_out[:_FEW_EXAMPLES], held_out):
        if metric in (metrics := measure(job, examples).metrics):
            return
    raise ZooError(f"train.best_metric: the evaluation has no {metric!r}. {suggest(metric, metrics)}")
