"""The one training loop."""

import copy
import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack

import torch

from dopplus.config import Config
from dopplus.core.errors import RunError, require
from dopplus.core.files import model_file
from dopplus.core.locks import exclusive
from dopplus.core.progress import log, progress
from dopplus.data.loader import Batch, batches, choose_loader
from dopplus.data.samples import RankShare, Samples
from dopplus.model import checkpoint
from dopplus.model.network import WXFormer
from dopplus.model.stepper import GuidanceFeed
from dopplus.parallel import World
from dopplus.parallel.device import choose_device, choose_precision
from dopplus.training.averaging import Average
from dopplus.training.engine import Engine
from dopplus.training.finetuning import check_source
from dopplus.training.folder import Position, RunFolder, Table
from dopplus.training.objective import batch_loss
from dopplus.training.schedule import Schedule
from dopplus.training.setup import TrainingData, new_stepper, recipe
from dopplus.training.sizes import architecture, crops_have_halo
from dopplus.training.stopping import Stop, StopWatch, ask_for_another_job, stop_if_any
from dopplus.training.validation import Validation

# fp16 skips a few steps while it finds its loss scale. Other precisions never skip.
MAX_FP16_SKIPS = 30


def check_settings(config: Config) -> None:
    sizes, folder = architecture(config), RunFolder(config.model_dir)
    folder.check_recipe(recipe(config))
    source = config.for_training()[0].from_checkpoint
    if source and not (folder.resume.exists() or folder.model.exists()):
        check_source(model_file(source), config, sizes)


def check(config: Config, world: World) -> None:
    """Raise now whatever error the settings or the machine would cause later."""
    settings = config.for_training()[0]
    check_settings(config)
    settings.share_of(world.size)
    choose_device(settings.device, world)


def train(config: Config, world: World) -> None:
    """Train to the configured limit, going on from the run's checkpoint if it has one."""
    folder = RunFolder(config.model_dir)

    def survey() -> tuple[Schedule, Position | None, bool]:
        stack.enter_context(exclusive(folder.path / ".lock", f"training {folder.path}"))
        folder.check_recipe(recipe(config) | {"data": data.digest(config)})
        schedule = Schedule(config.for_training()[0], data.starts(config, "train").size)
        position = folder.position()
        if position is None:  # Users may delete the large resumable state of a finished run.
            return schedule, None, folder.model.exists()
        at_limit = schedule.fraction(position.step, position.seconds) >= 1
        return schedule, position, at_limit and folder.is_validated(position.step)

    with StopWatch() as watch, ExitStack() as stack:
        world.each(lambda: check(config, world))
        data = world.once(lambda: TrainingData.open(config))
        schedule, position, finished = world.once(survey)
        if finished:
            log.info("%s is already trained", folder.path)
        else:
            _Run(config, world, data, schedule, position or Position(), watch).train()


class _Run:
    def __init__(
        self,
        config: Config,
        world: World,
        data: TrainingData,
        schedule: Schedule,
        position: Position,
        watch: StopWatch,
    ) -> None:
        self.config, self.world, self.data, self.watch = config, world, data, watch
        self.schedule, self.position, self.settings = schedule, position, schedule.settings
        self.folder = RunFolder(config.model_dir)
        self.device = choose_device(self.settings.device, world)
        self.precision = choose_precision(self.settings.precision, self.device)
        if position.step:
            log.info("resuming %s after step %d", self.folder.path, position.step)
            stepper, optimizer_state = checkpoint.load(self.folder.resume)
            # Tensors mapped from a file are not aligned, which changes how CPU kernels round.
            self.stepper = copy.deepcopy(stepper)
        else:
            self.stepper, optimizer_state = new_stepper(config, data), {}
        self.stepper.recomputes = self.settings.activation_checkpointing
        if isinstance(self.stepper.network, WXFormer):
            self.stepper.network.recomputes = self.settings.activation_checkpointing
        self.stepper.to(self.device)
        self.average = Average(self.stepper, self.settings.average_steps, optimizer_state)
        self.engine = Engine(self.stepper, self.settings, world, self.device, self.precision)
        self.engine.restore(optimizer_state, position.loss_scale)
        guidance = data.guidance
        self.feed = GuidanceFeed(guidance.lat, guidance.lon, guidance.read) if guidance else None
        self.validation = Validation(config, data, self.feed)
        self.skipped, self.has_progressed = 0, False
        self.streams: dict[int, Generator[Batch, None, None]] = {}
        self.stop_reasons: tuple[str | None, ...] = ()

    def train(self) -> None:
        position, folder = self.position, self.folder
        position.job = self.world.once(lambda: folder.start_job(position))
        with ExitStack() as stack:
            stack.callback(self._close_stream)
            update = stack.enter_context(progress(f"train {self.config.model.name}"))
            if self.world.rank == 0:
                writer = require("torch.utils.tensorboard", "training").SummaryWriter
                self.board = stack.enter_context(
                    writer(str(folder.path / "tensorboard"), purge_step=position.step + 1)
                )
            try:
                self._loop(update)
            except Stop as stop:
                reason = str(stop)
                self.world.once(lambda: self._give_up_the_job(reason))
        if not self.world.once(folder.model.exists):
            raise RunError("no validation loss was finite: lower training.learning_rate")

    def _loop(self, update: Callable[[float, str], None]) -> None:
        """Every validation, and so every `Stop`, comes just after a checkpoint."""
        position, settings = self.position, self.settings
        self.began, saved_at = time.monotonic() - position.seconds, position.seconds
        done = self.schedule.fraction(position.step, position.seconds)
        unfinished = position.validation_due or done >= 1
        if unfinished and not self.world.once(lambda: self.folder.is_validated(position.step)):
            self._validate()
        while done < 1:
            row = self._step()
            self.has_progressed = True
            self._record("train", self.folder.steps, row)
            before, done = done, self.schedule.fraction(position.step, position.seconds)
            rates = "{samples_per_second:.1f} samples/s, {waiting_share:.0%} waiting for data"
            update(done, f"step {position.step}, loss {row['loss']:.4f}, {rates.format(**row)}")
            position.validation_due = int(before * settings.validations) < int(
                done * settings.validations
            )
            overdue = position.seconds - saved_at >= 60 * settings.checkpoint_minutes
            if position.validation_due or overdue or any(self.stop_reasons):
                self._save_state()
                saved_at = position.seconds
            stop_if_any(self.stop_reasons)
            if position.validation_due:
                self._validate()

    def _give_up_the_job(self, reason: str) -> None:
        # A job too short for one validation would otherwise be followed by others without end.
        if self.has_progressed:
            ask_for_another_job(reason)
        raise RunError(
            f"stopped for {reason} after step {self.position.step}, which is saved: the same "
            "command goes on from there"
        )

    def _close_stream(self) -> None:
        while self.streams:
            self.streams.popitem()[1].close()

    def _stream(self) -> Iterator[Batch]:
        """Samples as long as the curriculum now asks for."""
        position = self.position
        horizon = position.horizon = self.schedule.horizon(position.step, position.seconds)
        if horizon not in self.streams:
            self._close_stream()
            self.streams[horizon] = self._batches(horizon)
        return self.streams[horizon]

    def _batches(self, horizon: int) -> Generator[Batch, None, None]:
        config, settings, data, world = self.config, self.settings, self.data, self.world
        starts = data.starts(config, "train", horizon)
        samples = Samples(
            data.observations,
            data.guidance,
            config.grid,
            starts,
            self.stepper.card.clock,
            settings.crop,
            settings.seed,
            steps=horizon,
            halo=crops_have_halo(config),
            gaps=settings.gaps,
            earliest=data.frames["train"][0],
        )
        share = RankShare(samples, settings.batch_size, world.rank, world.size, self.position.step)
        loader, workers = choose_loader(settings.loader), settings.workers
        if workers is None:  # On a CPU, the network needs the cores more.
            workers = min(world.cores - 1, 6) if self.device.type == "cuda" else 0
        log.info(
            "training %s (%.2f M parameters) on %d %s from %d frames: "
            "DeepSpeed in %s on %d x %s, batch %d as %d x %d a rank, %s loader with %d workers",
            config.model.name,
            sum(weight.numel() for weight in self.stepper.parameters()) / 1e6,
            starts.size,
            "pairs" if horizon == 1 else f"runs of {horizon} steps",
            data.frames["train"].size,
            self.precision,
            world.size,
            self.device.type,
            settings.batch_size,
            self.engine.accumulation,
            self.engine.micro_batch_size,
            "DALI" if loader == "dali" else loader,
            workers,
        )
        return batches(share, self.engine.micro_batch_size, loader, workers, self.device)

    def _step(self) -> dict[str, float]:
        """One optimizer step."""
        position, engine, began = self.position, self.engine, time.monotonic()
        rate = self.schedule.learning_rate(position.step, position.seconds)
        engine.set_learning_rate(rate)
        stream = self._stream()
        total, waiting = torch.zeros((), device=self.device), 0.0
        for _ in range(engine.accumulation):
            asked = time.monotonic()
            batch = next(stream)
            waiting += time.monotonic() - asked
            loss = batch_loss(batch, self.stepper, engine.predict, self.feed, self.settings)
            engine.learn(loss)
            total += loss.detach()
        self.stepper.power_iteration()
        self.average.update(position.step)

        # One clock for all ranks, so that they follow one schedule and stop together.
        own_loss, now = total.item() / engine.accumulation, time.monotonic()
        own = (own_loss, waiting, now - self.began, self.watch.reason(now - began))
        losses, waits, clocks, self.stop_reasons = zip(*self.world.gather(own), strict=True)
        position.step, position.seconds = position.step + 1, clocks[0]
        mean_loss, norm = sum(losses) / len(losses), engine.gradient_norm
        self.skipped = 0 if math.isfinite(mean_loss + norm) else self.skipped + 1
        if self.skipped > (MAX_FP16_SKIPS if self.precision == "fp16" else 0):
            raise RunError(
                f"the loss or its gradient is not finite at step {position.step}. The saved "
                "models are untouched; try a lower training.learning_rate under another model.name."
            )
        elapsed = time.monotonic() - began
        return {
            "loss": mean_loss,
            "learning_rate": rate,
            "gradient_norm": norm,
            "epoch": position.step * self.settings.batch_size / self.schedule.pairs,
            "seconds": position.seconds,
            "samples_per_second": self.settings.batch_size / elapsed,
            "waiting_share": min(max(waits) / elapsed, 1.0),
        }

    def _validate(self) -> None:
        losses = self.validation.run(self.average.stepper, self.precision, self.world, self.watch)
        step = self.position.step
        # A model is judged on what it is trained for.
        loss = losses["rollout_loss" if self.validation.judges_rollouts else "loss"]

        def keep_if_best() -> None:
            best = loss < self.folder.best_loss(self.position.horizon)
            if best:
                notes = {"step": step, "validation_loss": loss, "horizon": self.position.horizon}
                checkpoint.save(self.folder.model, self.average.stepper, notes)
            # Last, since this row is what marks a run at its limit as finished.
            self._record("validation", self.folder.validations, losses)
            log.info(
                "step %d: validation loss %.4f, over a rollout %.4f%s",
                step,
                *losses.values(),
                " (best so far)" if best else "",
            )

        self.world.once(keep_if_best)

    def _save_state(self) -> None:
        tensors, self.position.loss_scale = self.engine.state()
        tensors |= self.average.state()
        self.world.once(lambda: self.folder.save_state(self.stepper, self.position, tensors))

    def _record(self, group: str, table: Table, values: dict[str, float]) -> None:
        if self.world.rank == 0:
            table.append({"step": self.position.step, "job": self.position.job} | values)
            for name, value in values.items():
                self.board.add_scalar(f"{group}/{name}", value, self.position.step)
