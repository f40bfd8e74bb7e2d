"""Choosing the device."""

import os
import warnings
from functools import cache

import torch

from segrow.utils.errors import SegrowError, first_line
from segrow.utils.progress import log


def find_device(name: str = "auto") -> torch.device:
    """The device called `name`, or for "auto" a CUDA card if there is one that works."""
    trust_only_kernels()
    if name == "cpu":
        return torch.device(name)
    cards = torch.cuda.device_count()
    own = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    if name == "auto":
        return _card_or_cpu(own) if cards else torch.device("cpu")
    known = ["cpu", *["cuda"] * bool(cards), *(f"cuda:{index}" for index in range(cards))]
    if name not in known:
        raise SegrowError(f"There is no device '{name}' here. Choose from: {', '.join(known)}.")
    card = own if name == "cuda" else torch.device(name)
    if fault := _fault_of(card):
        raise SegrowError(f"PyTorch cannot use {card}: {fault}\nPass --device cpu to do without.")
    return card


def trust_only_kernels() -> None:
    """Undo the variable that importing Fabric sets, under which any counted card is available.

    PyTorch's optimisers would then start CUDA even for a network on the CPU.
    """
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)


@cache
def _card_or_cpu(card: torch.device) -> torch.device:
    if not (fault := _fault_of(card)):
        return card
    if card.index and not _fault_of(torch.device("cuda", 0)):  # The first process uses its card.
        raise SegrowError(f"PyTorch cannot use {card}: {fault}")
    log.warning("Using the CPU, since PyTorch cannot use the card: %s", fault)
    return torch.device("cpu")


def _fault_of(card: torch.device) -> str | None:
    """Cards are counted by the driver. Only running a kernel shows that this PyTorch fits them."""
    try:
        with warnings.catch_warnings(action="ignore"):  # They repeat the error, at length.
            torch.ones(1, device=card).add(1).item()
    except Exception as error:  # Its deferred checks raise types that share no narrower base.
        return first_line(error)
    return None
