"""Self-contained model files: safetensors weights, with the model card in the header."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import deflate
import torch
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from dopplus.core.errors import InputError
from dopplus.core.files import atomic, check_format, fingerprint
from dopplus.model.card import ModelCard
from dopplus.model.stepper import Stepper, new_network

FORMAT_VERSION = 1
EXTRA = "extra."


class Damaged(InputError):
    """The file is cut short or garbled."""


class Header(NamedTuple):
    card: ModelCard
    identity: str  # Changes with the weights or the card.
    notes: dict[str, Any]


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    checksum = 0
    for name in sorted(tensors):
        checksum = deflate.crc32(tensors[name].numpy().reshape(-1).data, checksum)
    return f"{checksum:08x}"


def save(
    path: Path, stepper: Stepper, notes: dict[str, Any], extra: Mapping[str, Tensor] | None = None
) -> None:
    """`notes` (JSON) and `extra` tensors travel with the model."""
    tensors = stepper.state_dict() | {EXTRA + name: value for name, value in (extra or {}).items()}
    tensors = {name: value.cpu().contiguous() for name, value in tensors.items()}
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "card": stepper.card.model_dump_json(),
        "checksum": _checksum(tensors),
        "notes": json.dumps(notes),
    }
    with atomic(path) as partial:
        # safetensors writes through a private temporary file; colleagues must be able to read it.
        partial.touch()
        mode = partial.stat().st_mode
        try:
            save_file(tensors, partial, metadata)
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None
        partial.chmod(mode)
        with partial.open("rb") as written:  # A node that crashes must not leave it half on disk.
            os.fsync(written.fileno())


@contextmanager
def _reading(path: Path) -> Iterator[dict[str, str]]:
    """Yield the file's metadata."""
    if not path.is_file():
        raise InputError(f"there is no model at {path}: run 'dopplus train', or check the path")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        if "card" not in metadata:
            raise InputError(f"{path} is not a dopplus model")
        check_format(path, metadata["format_version"], FORMAT_VERSION)
        yield metadata
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise Damaged(f"{path} has a faulty model card: {where} {problem['msg']}") from None
    except (SafetensorError, OSError, KeyError, RuntimeError, json.JSONDecodeError) as error:
        raise Damaged(f"{path} is damaged: {error}") from None


def read_header(path: Path) -> Header:
    with _reading(path) as metadata:
        card = ModelCard.model_validate_json(metadata["card"])
        identity = fingerprint([metadata["card"], metadata["checksum"]])
        return Header(card, identity, json.loads(metadata["notes"]))


def load(path: Path) -> tuple[Stepper, dict[str, Tensor]]:
    """The model on the CPU, and its `extra` tensors."""
    card = read_header(path).card
    with _reading(path) as metadata:
        tensors = load_file(path)
        if _checksum(tensors) != metadata["checksum"]:
            raise OSError("its tensors do not match their checksum")
        names = [name for name in tensors if name.startswith(EXTRA)]
        extra = {name.removeprefix(EXTRA): tensors.pop(name) for name in names}
        with torch.device("meta"):
            network = new_network(card)
        stepper = Stepper(card, network, tensors["statics"])
        stepper.load_state_dict(tensors, assign=True)
    return stepper, extra
