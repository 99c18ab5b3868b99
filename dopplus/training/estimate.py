"""A model's size and cost, counted on tensors that hold no data."""

from dataclasses import dataclass

import torch
from torch.utils.flop_counter import FlopCounterMode

from dopplus.config import Config
from dopplus.data.samples import window_shape
from dopplus.model.attention import WindowLayer
from dopplus.model.layout import Layout
from dopplus.model.network import UpBlock, WXFormer
from dopplus.training.setup import architecture

# In fp32: the weight, its gradient, Adam's two moments, and the gradient again to sum over ranks.
STATE_BYTES_PER_PARAMETER = 20


@dataclass(frozen=True)
class Estimate:
    parameters: int
    forward_flops: int  # For one sample.
    gigabytes: float
    gigabytes_recomputing: float

    @classmethod
    def of(cls, config: Config) -> "Estimate":
        """Memory is for one rank. It errs high on a GPU, whose attention keeps no scores."""
        settings, sizes = config.for_training()[0], architecture(config)
        count, shape = settings.micro_batch_size, window_shape(config.grid, settings.crop)
        with torch.device("meta"):
            network = WXFormer(sizes)
            images = [
                torch.empty(count, n, *shape)
                for n in (sizes.observed_channels, sizes.guidance_channels)
            ]
            offsets = torch.empty(count)
        layout = Layout.of(sizes, *(image.shape for image in images))
        # Autocast does not reach tensors without data, so the precision is given outright.
        dtype = torch.float32 if settings.precision == "fp32" else torch.bfloat16
        tally = _Tally(network)
        with (
            FlopCounterMode(display=False) as flops,
            torch.autograd.graph.saved_tensors_hooks(tally.add, lambda x: x),
        ):
            network.predict(
                network.embed(images[0], images[1], offsets, layout, dtype), images[0], layout
            )
        parameters = sum(weight.numel() for weight in network.parameters())
        # The inputs are held a few times over, while they are unpacked, scaled and stacked.
        fixed = STATE_BYTES_PER_PARAMETER * parameters + 3 * sum(image.nbytes for image in images)
        # The backward pass of a block needs about as much again as that block keeps.
        largest = max(tally.blocks)
        recomputing = tally.total - sum(tally.blocks) + tally.block_inputs + 2 * largest
        return cls(
            parameters,
            flops.get_total_flops() // count,
            (fixed + tally.total + largest) / 1e9,
            (fixed + recomputing) / 1e9,
        )


class _Tally:
    """Bytes that the forward pass keeps for the gradient, in all and within each block."""

    def __init__(self, network: WXFormer) -> None:
        self.total = self.block_inputs = 0
        self.blocks: list[int] = []
        self._seen = {weight.untyped_storage() for weight in network.parameters()}
        for block in network.modules():
            if isinstance(block, WindowLayer | UpBlock):
                block.register_forward_pre_hook(self._enter)
                block.register_forward_hook(self._leave)

    def add(self, tensor: torch.Tensor) -> torch.Tensor:
        if (storage := tensor.untyped_storage()) not in self._seen:
            self._seen.add(storage)
            self.total += storage.nbytes()
        return tensor

    def _enter(self, _: object, inputs: tuple[torch.Tensor]) -> None:
        self.block_inputs += inputs[0].nbytes
        self.blocks.append(-self.total)

    def _leave(self, *_: object) -> None:
        self.blocks[-1] += self.total


def describe(config: Config) -> list[str]:
    settings, estimate = config.for_training()[0], Estimate.of(config)
    plain, saving = (
        f"{size:.1f} GB" for size in (estimate.gigabytes, estimate.gigabytes_recomputing)
    )
    memory = (
        f"{saving} ({plain} without"
        if settings.activation_checkpointing
        else f"{plain} ({saving} with"
    )
    return [
        f"{config.model.name}: {estimate.parameters:,} parameters",
        f"{estimate.forward_flops / 1e9:,.1f} GFLOP a sample forward, and 3 times that to train",
        f"estimated memory a rank, for micro-batches of {settings.micro_batch_size}: "
        f"{memory} activation checkpointing)",
    ]
