"""Predicting with many models that each added one class to the same one."""

from dataclasses import replace
from functools import partial

import torch


def side_by_side(models):
    """Gives all models' masks of a photo. They differ in their last row, so one pass serves all."""
    segmenters = [model._state.segmenter for model in models]
    both = segmenters[0].grown([f"model {k}" for k in range(1, len(models))], with_rows=False)
    head, last = both.network.head, len(models[0].classes) - 1
    head.graft(range(head.row_count, head.row_count + len(models) - 1))
    for name in ("shared", "detail", "gates", "least_peaks"):
        own = [getattr(one.network.head.grafts, name)[-1] for one in segmenters]
        getattr(head.grafts, name).data[-len(models) :] = torch.stack(own).detach()

    def masks(image):
        passes = {}

        def class_scores(k, window, *core):
            if (key := (window.tobytes(), *(one.tobytes() for one in core))) not in passes:
                passes[key] = both.pipeline().class_scores(window, *core)
            scores, features = passes[key]
            return scores[[*range(last), last + k]], features

        return [
            replace(one.pipeline(), class_scores=partial(class_scores, k)).segment(image)
            for k, one in enumerate(segmenters)
        ]

    return masks
