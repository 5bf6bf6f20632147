import pytest
import torch

from lucid.device import resolve_device


def test_auto_passes_over_a_gpu_that_torch_has_no_kernels_for(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nCompile with ...")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.warns(UserWarning, match="no kernel image.*the CPU is used"):
        assert resolve_device("auto") == torch.device("cpu")


@pytest.mark.parametrize("name", ["gpu", "cuda:x", "cuda:99", None])
def test_other_names_are_refused(name):
    with pytest.raises(ValueError, match="device"):
        resolve_device(name)
