"""Torch devices. A list of devices is one string, such as "cuda:0,cuda:1"."""

import torch

from rankbench.errors import RankbenchError


def split_devices(device: str) -> list[str]:
    return [name.strip() for name in device.split(",")]


def get_first_device(device: str) -> str:
    return split_devices(device)[0]


def uses_dynamic_batching(device: str) -> bool:
    """Return whether concurrent requests are merged, as on a GPU. On "cpu", each request runs in its own thread."""
    return device != "cpu"


def resolve_device(device: str | None) -> str:
    """Return the validated `device` list. For None, return "cuda" if it is available, and otherwise "cpu"."""
    if device is None:
        return "cuda" if torch.cuda.is_available() else "cpu"
    return ",".join(map(_validate_device, split_devices(device)))


def _validate_device(device: str) -> str:
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        raise RankbenchError(f"The device {device!r} is not usable: {cause}. Try --device cpu.") from error
    return "cpu" if torch.device(device).type == "cpu" else device
