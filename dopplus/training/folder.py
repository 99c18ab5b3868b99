"""A run's folder: its best model, its resumable state and its logs."""

import csv
import io
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from dopplus.core.errors import InputError
from dopplus.core.files import MODEL_FILE, differences, remove_partials, write_text
from dopplus.core.progress import log
from dopplus.model import checkpoint
from dopplus.model.stepper import Stepper
from dopplus.training.setup import with_later_settings

STEP_COLUMNS = (
    *("step", "job", "loss", "learning_rate", "gradient_norm"),
    *("epoch", "seconds", "samples_per_second", "waiting_share"),
)
VALIDATION_COLUMNS = ("step", "job", "loss", "rollout_loss")


@dataclass
class Position:
    """Where a run stands. `seconds` is its training time over all jobs."""

    step: int = 0
    seconds: float = 0.0
    job: int = 0
    horizon: int = 1
    validation_due: bool = False
    loss_scale: dict[str, Any] = field(default_factory=dict)


class Table:
    """A CSV file that grows a row at a time."""

    def __init__(self, path: Path, columns: tuple[str, ...]) -> None:
        self.path, self.columns = path, columns

    def rows(self) -> list[dict[str, str]]:
        if not self.path.exists():
            return []
        # A kill can leave the last line unfinished.
        text = self.path.read_text(encoding="utf-8").rpartition("\n")[0]
        return list(csv.DictReader(io.StringIO(text)))

    def rewind(self, step: int) -> None:
        """Drop the rows after `step`: their work was lost, and is about to be done again."""
        kept = [row.values() for row in self.rows() if int(row["step"]) <= step]
        write_text(self.path, "".join(",".join(row) + "\n" for row in (self.columns, *kept)))

    def append(self, row: dict[str, float]) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(",".join(f"{row[column]:.9g}" for column in self.columns) + "\n")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model, self.resume = path / MODEL_FILE, path / "resume.safetensors"
        self.previous = path / "resume.previous.safetensors"
        self.steps = Table(path / "steps.csv", STEP_COLUMNS)
        self.validations = Table(path / "validation.csv", VALIDATION_COLUMNS)

    def check_recipe(self, recipe: dict[str, Any]) -> None:
        """Refuse to continue or replace a run that differs in any section of `recipe`."""
        for path in (self.resume, self.previous, self.model):
            try:
                stored = checkpoint.read_header(path).card.recipe
            except InputError:
                continue  # Absent or damaged; `position` deals with that.
            stored = with_later_settings(stored)
            if changed := differences({key: stored.get(key) for key in recipe}, recipe):
                raise InputError(
                    f"{self.path} was trained with other settings or data "
                    f"({'; '.join(changed)}): choose another model.name, or delete that folder"
                )

    def position(self) -> Position | None:
        """Of the newest whole checkpoint, which is then `self.resume`; None if there is none."""
        damage = []
        for path in filter(Path.exists, (self.resume, self.previous)):
            try:
                checkpoint.load(path)
            except checkpoint.Damaged as error:
                damage.append(str(error))
                continue
            position = Position(**checkpoint.read_header(path).notes)
            if damage:
                log.warning("%s. GOING BACK to the checkpoint of step %d", damage[0], position.step)
                self.resume.replace(self.resume.with_suffix(".damaged"))
            if path != self.resume:
                path.replace(self.resume)
            return position
        if damage:
            raise InputError(
                f"no checkpoint is whole: {'; '.join(damage)}. Delete {self.path} to start afresh."
            )
        return None

    def save_state(self, stepper: Stepper, position: Position, tensors: dict[str, Tensor]) -> None:
        """Whenever this is cut short, a whole checkpoint remains."""
        newest = self.path / ".resume.new"
        checkpoint.save(newest, stepper, asdict(position), tensors)
        if self.resume.exists():
            self.resume.replace(self.previous)
        newest.replace(self.resume)

    def best_loss(self, horizon: int) -> float:
        """A model from an earlier part of the curriculum never stands in the way of a later one."""
        notes = checkpoint.read_header(self.model).notes if self.model.exists() else None
        return (
            notes["validation_loss"] if notes and notes.get("horizon", 1) == horizon else math.inf
        )

    def is_validated(self, step: int) -> bool:
        return self.model.exists() and any(int(r["step"]) == step for r in self.validations.rows())

    def start_job(self, position: Position) -> int:
        """Cut the logs back to `position`, and number this start."""
        job = max([position.job, *(int(row["job"]) for row in self.steps.rows()[-1:])]) + 1
        remove_partials(self.path)
        self.steps.rewind(position.step)
        self.validations.rewind(position.step)
        return job
