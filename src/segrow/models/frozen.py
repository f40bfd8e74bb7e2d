"""A frozen ViT. It is named by a model, not copied into it, and its features can be cached."""

import copy
import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from timm.layers.attention import Attention
from timm.layers.patch_embed import PatchEmbed
from torch import Tensor, nn

from segrow.models.attend import unfuse
from segrow.models.backbones import WeightSource, create_timm_model
from segrow.models.feature_cache import recalled
from segrow.models.network import NetworkSettings, seeded
from segrow.utils.errors import SegrowError
from segrow.utils.files import cache_folder, existing, write_whole

READ_DEPTHS = (0.5, 0.75, 1)
"""The blocks whose outputs are the features, as shares of the depth."""


class FrozenBackbone(nn.Module):
    """Maps uint8 RGB images (B, 3, H, W), in whole patches, to one map of patch features."""

    checksum: Tensor

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        # Not a submodule: all copies share it, and it stays out of the saved weights.
        self._source = WeightSource.of(settings)
        vit, self._digest = _load(self._source)
        if settings.weights and settings.pretrained:
            _note_place(self._digest, Path(settings.weights))
        self.channels: list[int] = [vit.embed_dim * len(READ_DEPTHS)]
        self.patch: int = vit.patch_embed.patch_size[0]
        self._name = settings.weights or settings.backbone
        self._foreseen: dict[str, Tensor] = {}
        self.register_buffer("checksum", torch.tensor(list(self._digest), dtype=torch.uint8))
        self.register_load_state_dict_post_hook(FrozenBackbone._verify)  # type: ignore[no-untyped-call]

    def forward(self, images: Tensor) -> list[Tensor]:
        bf16 = torch.is_autocast_enabled(images.device.type)
        if torch.compiler.is_exporting():
            return [self._compute(images, bf16=False).permute(0, 3, 1, 2).float()]
        features = []
        # One at a time, so that an image's features never depend on the rest of its batch.
        for image, key in zip(images, self._keys(images, bf16=bf16), strict=True):
            compute = partial(self._compute_one, image, key, bf16=bf16)
            features.append(recalled(key, compute).to(images.device))
        stacked = torch.stack(features).permute(0, 3, 1, 2)
        return [stacked if bf16 else stacked.float()]

    def foresee(self, images: Tensor) -> None:
        """Compute the features of the images that come next as one batch, which suits a card."""
        bf16 = torch.is_autocast_enabled(images.device.type)
        keys, features = self._keys(images, bf16=bf16), self._compute(images, bf16=bf16)
        self._foreseen = dict(zip(keys, features, strict=True))

    def _keys(self, images: Tensor, *, bf16: bool) -> Iterator[str]:
        for pixels in images.permute(0, 2, 3, 1).cpu():
            key = hashlib.sha256(self._digest + f"{pixels.shape} {bf16} {READ_DEPTHS}".encode())
            key.update(pixels.contiguous().numpy().data)
            yield key.hexdigest()

    def _compute_one(self, image: Tensor, key: str, *, bf16: bool) -> Tensor:
        if (foreseen := self._foreseen.pop(key, None)) is not None:
            return foreseen
        return self._compute(image[None], bf16=bf16)[0]

    @torch.no_grad()
    def _compute(self, images: Tensor, *, bf16: bool) -> Tensor:
        """The features (B, rows, columns, channels), rounded as the cache stores them."""
        vit = _prepared(self._source, images.device, bf16=bf16)
        mean, deviation = (
            torch.tensor(vit.pretrained_cfg[key], device=images.device)[:, None, None]
            for key in ("mean", "std")
        )
        pixels = (images / 255 - mean) / deviation
        blocks = [max(0, round(share * len(vit.blocks)) - 1) for share in READ_DEPTHS]
        distinct = sorted(set(blocks))
        outputs = vit.forward_intermediates(
            pixels, distinct, norm=True, output_fmt="NLC", intermediates_only=True
        )
        tokens = torch.cat([outputs[distinct.index(block)] for block in blocks], dim=-1)
        grid = [side // self.patch for side in images.shape[2:]]
        return torch.unflatten(tokens, 1, grid).bfloat16()

    def _verify(self, _: object) -> None:
        if bytes(self.checksum.tolist()) != self._digest:
            raise SegrowError(
                f"The backbone {self._name} is not the one that this model was trained on."
            )


def checksum_of(source: WeightSource) -> bytes:
    """The digest of a ViT's weights, which is the same for every file that holds them."""
    if source.file:
        existing(source.file)  # It may have gone since it was loaded.
    return _load(source)[1]


def last_place(checksum: bytes) -> list[Path]:
    """The local file in which this machine last saw these weights, if there was one."""
    with suppress(OSError):
        return [Path(os.fsdecode(_place_note(checksum).read_bytes()))]
    return []


def _note_place(checksum: bytes, file: Path) -> None:
    note = _place_note(checksum)
    with suppress(OSError, SegrowError):  # Then the user may have to name the file again.
        note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(note, os.fsencode(file.expanduser().absolute()))


def _place_note(checksum: bytes) -> Path:
    return cache_folder() / "segrow-backbones" / checksum.hex()


@lru_cache(maxsize=2)
def _load(source: WeightSource) -> tuple[Any, bytes]:
    """The ViT, and a digest of its weights."""
    with seeded(0):  # Untrained backbones must be repeatable too.
        options = {"num_classes": 0, "dynamic_img_size": True}
        vit = create_timm_model(source, **options)
    in_patches = isinstance(getattr(vit, "patch_embed", None), PatchEmbed)
    if not (in_patches and getattr(vit, "dynamic_img_size", False) and hasattr(vit, "blocks")):
        raise SegrowError(f"{source.name} is no plain ViT, which this model needs as its backbone.")
    digest = hashlib.sha256()
    for parameter in vit.parameters():
        digest.update(parameter.detach().contiguous().numpy().data)
    return vit.requires_grad_(False).eval(), digest.digest()


@lru_cache(maxsize=2)
def _prepared(source: WeightSource, device: torch.device, *, bf16: bool) -> Any:
    vit = copy.deepcopy(_load(source)[0]).to(device)
    for module in vit.modules():
        if bf16 and isinstance(module, nn.Linear):
            module.bfloat16()
        if bf16 and device.type == "cpu" and isinstance(module, Attention):
            unfuse(module)
    return vit
