"""WXFormer V2 with FiLM-conditioned guidance: the network of DOP+ and DOP."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dopplus.core.grid import margins, round_up
from dopplus.model.architecture import STRIDES, Architecture
from dopplus.model.attention import WindowLayer
from dopplus.model.embedding import CrossEmbedding
from dopplus.model.layers import Conv, Dense, GroupNorm, Upsample, Weighted


class UpBlock(nn.Module):
    def __init__(self, inputs: int, width: int, groups: int, spectral_norm: bool) -> None:
        super().__init__()
        self.upsample = Upsample(inputs, width, spectral_norm, factor=2)
        self.sharp = Conv(width, width, spectral_norm=False)
        nn.init.zeros_(self.sharp.weight)
        self.branch = nn.Sequential()
        for _ in range(2):
            self.branch.extend(
                [Conv(width, width, spectral_norm), GroupNorm(groups, width), nn.SiLU()]
            )

    def forward(self, x: Tensor) -> Tensor:
        x = self.upsample(x)
        x = x + self.sharp(x)
        return x + self.branch(x)


class WXFormer(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = sizes = architecture
        spectral, widths = sizes.spectral_norm, sizes.widths
        self.film = Dense(1, 2 * sizes.guidance_channels, spectral)
        assert self.film.bias is not None
        nn.init.ones_(self.film.bias[: sizes.guidance_channels])

        inputs = (sizes.observed_channels + sizes.guidance_channels, *widths)
        self.embeddings, self.stages = nn.ModuleList(), nn.ModuleList()
        for i, width in enumerate(widths):
            self.embeddings.append(
                CrossEmbedding(inputs[i], width, sizes.kernels[i], STRIDES[i], spectral)
            )
            block = ((sizes.short_windows[i], False), (sizes.long_windows[i], True))
            layers = [
                WindowLayer(width, sizes.head_size, window, long, spectral)
                for window, long in block * sizes.depths[i]
            ]
            self.stages.append(nn.Sequential(*layers))

        self.up_blocks = nn.ModuleList(
            UpBlock(below, width, min(widths[0], width), spectral)
            for below, width in zip(
                (widths[3], 2 * widths[2], 2 * widths[1]), widths[2::-1], strict=True
            )
        )
        self.head = nn.Sequential(
            Upsample(2 * widths[0], sizes.observed_channels, spectral, factor=STRIDES[0]),
            Conv(sizes.observed_channels, sizes.observed_channels, spectral),
        )

    def forward(self, abi: Tensor, guidance: Tensor, offset_seconds: Tensor) -> Tensor:
        """The next scaled state, in fp32 and shaped like `abi`.

        abi: (batch, channel, row, column), scaled, with 0 where missing.
        guidance: (batch, channel, row, column), scaled, on the same grid or with a halo.
        offset_seconds: (batch), guidance time minus input time.
        """
        sizes, device = self.architecture, abi.device.type
        if (abi.shape[1], guidance.shape[1]) != (sizes.observed_channels, sizes.guidance_channels):
            raise ValueError(
                f"expected {sizes.observed_channels} observed and {sizes.guidance_channels} "
                f"guidance channels, got {abi.shape[1]} and {guidance.shape[1]}"
            )
        dtype = self.head[1].weight.dtype
        if torch.is_autocast_enabled(device):
            dtype = torch.get_autocast_dtype(device)
        # The layers follow their input's precision; autocast would send each norm through fp32.
        with torch.autocast(device, enabled=False):
            x, (top, left) = self._assemble(abi, guidance, offset_seconds, dtype)
            x = self._encode_decode(x)
        output = x[:, top : top + abi.shape[2], left : left + abi.shape[3]]
        output = output.permute(0, 3, 1, 2).float()
        return abi + output if sizes.predict_change else output

    def _assemble(
        self, abi: Tensor, guidance: Tensor, offset_seconds: Tensor, dtype: torch.dtype
    ) -> tuple[Tensor, tuple[int, int]]:
        """The padded channels-last input, and the row and column where `abi` starts in it."""
        sizes = self.architecture
        (rows, columns), (outer_rows, outer_columns) = abi.shape[2:], guidance.shape[2:]
        top, left = sizes.corner or (margins(rows, outer_rows)[0], margins(columns, outer_columns)[0])
        bottom, right = outer_rows - rows - top, outer_columns - columns - left
        if min(top, bottom, left, right) < 0:
            raise ValueError(f"guidance {guidance.shape} does not cover the input {abi.shape}")

        hours = offset_seconds.float().view(-1, 1, 1, 1) / 3600
        scale, shift = self.film(hours).chunk(2, dim=-1)
        guidance = torch.addcmul(shift, scale, guidance.permute(0, 2, 3, 1)).to(dtype)
        abi = F.pad(abi.permute(0, 2, 3, 1).to(dtype), (0, 0, left, right, top, bottom))

        def zeros(size: int, fixed: tuple[int, int]) -> tuple[int, int]:
            size += sum(fixed)
            before, after = margins(size, round_up(size, sizes.tile))
            return fixed[0] + before, fixed[1] + after

        above, beside = zeros(outer_rows, sizes.zero_rows), zeros(outer_columns, sizes.zero_columns)
        x = F.pad(torch.cat([abi, guidance], dim=-1), (0, 0, *beside, *above))
        return x, (top + above[0], left + beside[0])

    def _encode_decode(self, x: Tensor) -> Tensor:
        encoded = []
        for embedding, stage in zip(self.embeddings, self.stages, strict=True):
            x = stage(embedding(x))
            encoded.append(x)
        for up_block, skip in zip(self.up_blocks, encoded[2::-1], strict=True):
            x = torch.cat([up_block(x), skip], dim=-1)
        return self.head(x)

    def power_iteration(self) -> None:
        """Refine every spectral norm: once an optimizer step, whatever the accumulation."""
        for layer in self.modules():
            if isinstance(layer, Weighted):
                layer.power_iteration()

    def for_inference(self, precision: str = "fp32") -> "WXFormer":
        """A frozen, faster copy that is called the same way."""
        import copy
        dtype = {"fp32": torch.float32, "bf16": torch.bfloat16}[precision]
        twin = copy.deepcopy(self)
        def freeze(module):
            if hasattr(module, "freeze"):
                module.freeze(torch.float32 if module is twin.film else dtype)
            for child in module.children():
                freeze(child)
        with torch.no_grad():
            freeze(twin)
        return twin.requires_grad_(False).eval()
