"""A CUDA card for machines without one. It computes on the CPU, in fp32, under CUDA's rules.

A tensor that is sent to it says that it is on `cuda:0`, and so does all that is computed from it.
It cannot be mixed with the host's tensors or generators, nor be read by NumPy.
"""

import threading
from contextlib import contextmanager

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from segrow.models import devices

CARD, HOST = torch.device("cuda:0"), torch.device("cpu")
ACROSS_DEVICES = ("copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as")
GENERATOR = torch.Generator


def pinned_copy(tensor):
    """As PyTorch pins: it allocates the same sizes and strides, and copies into them."""
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype).copy_(tensor)


class CardGenerator(GENERATOR):
    pass


def is_on_card(tensor):
    return getattr(tensor.untyped_storage(), "on_card", False)


def placed(result, on_card):
    for tensor in tensors_in(result) if on_card else ():
        tensor.untyped_storage().on_card = True
    return result


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def is_card(device):
    return torch.device(device).type == "cuda"


class Card(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, *args, **kwargs)
        if name == "backward":  # Parts that are computed again must still see the card.
            with self:
                return torch.autograd.graph._engine_run_backward(
                    args[:1], (torch.ones_like(args[0]),), False, False, (), True, True
                )
        if name == "_parse_to":
            return function(*args, **kwargs)
        given = tensors_in((args, kwargs))
        on_card = any(map(is_on_card, given))
        if on_card and name in ("numpy", "__array__", "pin_memory"):
            raise TypeError(f"A tensor on the card has no {name}().")
        if name == "pin_memory":
            return pinned_copy(*args)
        if name in ACROSS_DEVICES:
            return function(*args, **kwargs)
        if name in ("__getitem__", "__setitem__", "index_put", "index_put_"):
            if not is_on_card(args[0]) and any(map(is_on_card, tensors_in(args[1]))):
                raise RuntimeError("A tensor on the host is indexed by one on the card.")
            on_card = is_on_card(args[0])
        elif on_card and any(one.dim() and not is_on_card(one) for one in given):
            raise RuntimeError(f"{name} got tensors on the card and on the host.")
        if (device := kwargs.get("device")) is not None:
            kwargs["device"] = HOST if is_card(device) else device
            if name == "as_tensor" and is_card(device) != on_card:
                function = torch.tensor
            on_card = is_card(device)
        generator = kwargs.get("generator")
        if generator is not None and isinstance(generator, CardGenerator) != on_card:
            raise RuntimeError(f"{name} got a generator of another device.")
        return placed(function(*args, **kwargs), on_card)

    def _attribute(self, getter, tensor):
        name, on_card = getattr(getter.__self__, "__name__", ""), is_on_card(tensor)
        if on_card and name in ("device", "is_cuda", "is_cpu"):
            return {"device": CARD, "is_cuda": True, "is_cpu": False}[name]
        return placed(getter(tensor), on_card)

    def _moved(self, name, tensor, *args, **kwargs):
        copy, was_on_card = kwargs.pop("copy", False), is_on_card(tensor)
        if name != "to":
            args = (name,)
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        on_card = was_on_card if device is None else is_card(device)
        if args and isinstance(args[0], Tensor):
            on_card = is_on_card(args[0])
        copy, layout = copy or on_card != was_on_card, layout or torch.preserve_format
        return placed(tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout), on_card)


@contextmanager
def simulated_card():
    run = threading.Thread.run

    def run_with_card(thread):
        with Card():
            run(thread)

    class AnyGenerator(type):
        def __call__(cls, device=HOST):
            return CardGenerator() if is_card(device) else GENERATOR()

        def __instancecheck__(cls, value):
            return isinstance(value, GENERATOR)

    answers = {
        "device_count": 1,
        "is_available": True,
        "is_bf16_supported": False,
        "is_current_stream_capturing": False,
        "get_device_capability": (7, 5),
        "set_device": None,
        "empty_cache": None,
    }
    with pytest.MonkeyPatch.context() as patch, Card():
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        patch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
        patch.setattr(torch, "Generator", AnyGenerator("Generator", (), {}))
        patch.setattr(threading.Thread, "run", run_with_card)
        # What autograd saves within an operation never learns that it is on the card.
        checks = torch.utils.checkpoint._allowed_determinism_checks_to_fns
        patch.setitem(checks, "default", lambda tensor: {"shape": tensor.shape})
        # The choice of this card must not outlive it.
        patch.setattr(devices, "_card_or_cpu", devices._card_or_cpu.__wrapped__)
        yield
