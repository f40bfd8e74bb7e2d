"""A light per-pixel head on a frozen ViT, trained on single patches."""
