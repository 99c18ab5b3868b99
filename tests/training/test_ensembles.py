import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from dopplus.config import load_config
from dopplus.core.errors import InputError, RunError
from dopplus.core.files import shipped
from dopplus.data.loader import batches
from dopplus.data.samples import RankShare, Samples
from dopplus.model import checkpoint
from dopplus.model.stepper import GuidanceFeed
from dopplus.parallel import World
from dopplus.training import loop
from dopplus.training.estimate import Estimate
from dopplus.training.objective import batch_loss
from dopplus.training.setup import TrainingData, new_stepper
from dopplus.training.stopping import StopWatch
from dopplus.training.validation import Validation
from tests.conftest import ENSEMBLE

STOCHASTIC = ["model={noise: true, history: 2}", "training={loss: crps, members: 2, horizons: [2]}"]


def column(config, name="loss", table="steps"):
    return pd.read_csv(config.model_dir / f"{table}.csv")[name]


def feed_of(data):
    return GuidanceFeed(data.guidance.lat, data.guidance.lon, data.guidance.read)


def unrolled_loss(config, data, stepper, starts, steps):
    """Of one sample of the whole grid, as training computes it."""
    samples = Samples(
        data.observations, data.guidance, config.grid, starts, stepper.card.clock, None, 0, steps
    )
    batch = next(batches(RankShare(samples, 1, 0, 1, 0), 1, "torch", 0, torch.device("cpu")))
    return batch_loss(batch, stepper, stepper, feed_of(data), config.training)


@pytest.mark.parametrize(
    "change", ["training.micro_batch_size=1", "training.activation_checkpointing=true"]
)
def test_losses_depend_on_neither_accumulation_nor_recomputing(ensemble, on_archive, change):
    config = on_archive(*ENSEMBLE, change)
    loop.train(config, World())
    for name in ("loss", "gradient_norm"):
        np.testing.assert_allclose(column(config, name), column(ensemble, name), rtol=2e-3)


def test_a_stopped_run_resumes_with_its_curriculum_muon_and_average(
    ensemble, on_archive, monkeypatch
):
    config = on_archive(*ENSEMBLE)
    with monkeypatch.context() as patch:
        patch.setenv("DOPPLUS_DEADLINE", "0")
        for _ in range(2):
            with pytest.raises(RunError, match="which is saved"):
                loop.train(config, World())
    loop.train(config, World())
    assert list(column(config, "job")) == [1, 2, 3, 3, 3, 3]
    assert list(column(config)) == list(column(ensemble))
    found, expected = (load_file(c.forecast_model) for c in (config, ensemble))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_the_average_is_what_is_kept_and_a_rollout_is_what_judges_it(ensemble):
    header = checkpoint.read_header(ensemble.forecast_model)
    assert header.notes["validation_loss"] == pytest.approx(
        column(ensemble, "rollout_loss", "validation").iloc[-1]
    )
    name = "stem.weight"
    state = load_file(
        ensemble.model_dir / f"resume{'' if header.notes['step'] == 6 else '.previous'}.safetensors"
    )
    kept = load_file(ensemble.forecast_model)[f"network.{name}"]
    assert torch.equal(kept, state[f"extra.average:{name}"])
    assert not torch.equal(kept, state[f"network.{name}"])


@pytest.mark.parametrize("backbone", ["unet", "wxformer"])
def test_training_unrolls_what_a_forecast_rolls_out(on_archive, backbone):
    """Over a change of the guidance's hour, with history, flow and each step's sun."""
    model = f"model={{backbone: {backbone}, history: 3, predict: flow, sun_angles: true}}"
    training = "training={horizons: [4], rollout_steps: 4, tail_weight: 15}"
    config = on_archive(model, "model.contrast=true", training)
    data = TrainingData.open(config)
    stepper, starts = new_stepper(config, data), data.starts(config, "train", 4)[3:4]
    for weight in stepper.parameters():  # Those that start at zero would hide a fault.
        weight.data += 0.02 * torch.randn_like(weight)
    unrolled = unrolled_loss(config, data, stepper, starts, 4)
    rolled = Validation(config, data, feed_of(data))._loss(
        stepper.for_inference("fp32"), starts[0], 4
    )
    assert unrolled.item() == pytest.approx(rolled, rel=1e-4)


def test_a_deterministic_model_becomes_an_ensemble_that_starts_as_itself(finished, on_archive):
    source = f"training.from_checkpoint={finished.model_dir}"
    later = "periods.train=[2022-07-01T22:00, 2022-07-02T00:40]"  # With other statistics.
    config = on_archive(*STOCHASTIC, source, later, "training.max_steps=3")
    data, start = TrainingData.open(config), config.forecast.starts[:1]

    def forecast(stepper, members):
        frames = data.observations.read_all(stepper.card.clock.past(start[0]))[None]
        *_, last = stepper.for_inference("fp32").rollout(frames, start, 3, feed_of(data), members)
        return stepper.scale.inverse(last[0])

    expected = forecast(checkpoint.load(finished.forecast_model)[0], 1)
    torch.testing.assert_close(
        forecast(new_stepper(config, data), 2), expected.expand(2, -1, -1, -1)
    )
    loop.train(config, World())
    first, second = forecast(checkpoint.load(config.forecast_model)[0], 2)
    assert (first - second).abs().mean() > 1e-3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["model.noise=true"], "needs both model.noise and training.members"),
        (["training.members=2"], "need loss: crps"),
        (["training.horizons=[1, 40]"], "no unbroken run of 40 steps"),
        (["SOURCE", "model.widths=[32, 16, 16, 16]"], r"does not fit.*widths"),
        (["SOURCE", "model.predict=state"], "predicts the state"),
    ],
)
def test_settings_that_cannot_work_are_refused(finished, on_archive, changes, message):
    source = f"training.from_checkpoint={finished.model_dir}"
    with pytest.raises(InputError, match=message):
        loop.train(on_archive(*(c.replace("SOURCE", source) for c in changes)), World())


def test_blurred_guidance_keeps_its_slope_and_loses_its_detail(on_archive):
    config = on_archive("model.guidance_blur=0.4")
    data = TrainingData.open(config)
    stepper, feed = new_stepper(config, data), feed_of(data)
    rows = torch.tensor(feed.lat[:, None] - 12, dtype=torch.float32).expand(1, 1, -1, feed.lon.size)
    ripples = (-1.0) ** torch.arange(feed.lon.size)
    guidance = stepper.scale_guidance.mean + stepper.scale_guidance.std * (rows + ripples)
    fine = stepper.forcing(
        config.forecast.starts[:1], guidance, feed, np.array([[24, 24]]), (16, 16)
    )
    expected = config.grid.padded().lat[24:40, None] - 12 + np.zeros(16)
    np.testing.assert_allclose(fine[0, 0], expected, atol=0.01)


def test_a_full_size_member_costs_under_half_of_the_papers_network():
    paper, light = (
        Estimate.of(load_config(shipped(f"yaml/{name}.yaml"), ["training.crop=null"]))
        for name in ("dop_plus", "dop_plus_ensemble")
    )
    assert light.forward_flops < paper.forward_flops / 4


@pytest.mark.parametrize("backbone", ["wxformer", "unet"])
@pytest.mark.parametrize("predict", ["state", "change", "flow"])
def test_every_mix_of_the_settings_learns_and_forecasts(on_archive, backbone, predict):
    for history, noise, angles in itertools.product([1, 3], [False, True], [False, True]):
        config = on_archive(
            f"model={{backbone: {backbone}, predict: {predict}, history: {history}}}",
            f"model={{noise: {noise}, sun_angles: {angles}}}",
            f"training={{loss: crps, members: {1 + noise}, validation_samples: 1}}",
            "training.rollout_samples=0",
        )
        data = TrainingData.open(config)
        stepper, starts = new_stepper(config, data), data.starts(config, "train", 2)
        unrolled_loss(config, data, stepper, starts, 2).backward()
        gradients = [weight.grad for weight in stepper.parameters() if weight.grad is not None]
        assert 0 < torch.nn.utils.get_total_norm(gradients) < np.inf
        validation = Validation(config, data, feed_of(data))
        assert 0 < validation.run(stepper, "fp32", World(), StopWatch())["loss"] < 10
