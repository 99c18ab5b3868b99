import pytest
import torch

from dopplus.core.errors import InputError
from dopplus.parallel import World, device


def test_a_gpu_job_never_falls_back_to_the_cpu_in_silence(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(device, "NVIDIA_DRIVER", __file__)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    with pytest.raises(InputError, match="was given a GPU"):
        device.choose_device("auto", World())
    assert device.choose_device("cpu", World()).type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert device.choose_device("auto", World()).type == "cpu"


@pytest.mark.parametrize(("native", "precision"), [(True, "bf16"), (False, "fp32")])
def test_a_cpu_gets_bf16_only_if_it_is_native(monkeypatch, native, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    assert device.choose_precision("auto", torch.device("cpu")) == precision
