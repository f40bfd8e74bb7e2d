"""What `learn` gained and what it cost, and what to do next, in words and as a table."""

from collections.abc import Iterator, Mapping
from typing import Any

from segrow.data.names import BACKGROUND
from segrow.metrics.ranges import FEWEST_PHOTOS
from segrow.metrics.scores import mean
from segrow.metrics.tables import Table, as_text, figure
from segrow.utils.errors import counted, listed

METRICS = {"miou": "IoU", "pq": "PQ"}
GOOD_SCORE, WIDE_RANGE, LARGE_MOVE = 60, 30, 15
MANY_PHOTOS = 16
"""Scored photos of a class, past which more of the same kind add little."""

Review = Mapping[str, Any]
"""A step's review, as the manifest holds it."""


def headline(review: Review) -> str:
    """Sum up a review, with no score that was measured on training photos or on too few others."""
    metric, sentences = METRICS[review["metric"]], []
    judged = [name for name in review["learned"] if _is_judged(review, name)]
    if judged:
        scores = listed([_score_text(review, name) for name in judged])
        sentences.append(f"On photos that it did not learn from, the {metric} is {scores}.")
    if unjudged := [name for name in review["learned"] if name not in judged]:
        sentences.append(
            f"There are too few photos to tell how well it learned {listed(unjudged)}."
        )
    moved = _measured(review["moved"])
    if review["before"]:
        sentences.append(cost(review["before"]["classes"], review["after"]["classes"]))
    elif moved:
        most = max(moved, key=moved.__getitem__)
        sentences.append(
            f"The old classes kept {figure(100 - (mean(moved.values()) or 0))}% of their pixels"
            + (f", and {most} the fewest: {figure(100 - moved[most])}%." if moved[most] else ".")
        )
    else:
        sentences.append("The images show too little of the old classes to judge them.")
    return " ".join(sentences)


def cost(before: Mapping[str, float | None], after: Mapping[str, float | None]) -> str:
    """What happened to the scores of the old classes."""
    pairs = {
        name: (a, b) for name, a in _measured(before).items() if (b := after.get(name)) is not None
    }
    if not pairs:
        return "No old class was scored."
    worst = max(pairs, key=lambda name: pairs[name][0] - pairs[name][1])
    start, end = (figure(mean(pair[k] for pair in pairs.values())) for k in (0, 1))
    high, low = (round(score, 1) for score in pairs[worst])
    fall = f", and {worst} fell most, from {figure(high)} to {figure(low)}" if low < high else ""
    return f"The old classes went from {start} to {end}{fall}."


def advice(review: Review) -> Iterator[str]:
    """Say of each of the step's classes whether to use it, or what to label next."""
    for name, score in review["learned"].items():
        low, high = review["ranges"].get(name, (score, score))
        if not _is_judged(review, name):
            yield f"{name}: label about ten photos of it, or add a val split, to get a true score."
        elif high - low > WIDE_RANGE:
            yield f"{name}: it does far better on some photos. Label more like the worst ones."
        elif score >= GOOD_SCORE:
            yield f"{name}: use it."
        elif review["photos"].get(name, 0) >= MANY_PHOTOS:
            yield (
                f"{name}: more photos of the same kind will add little. Look at the pictures: "
                "if the errors are not at thin edges, label closer photos, or check the labels."
            )
        elif (review["missed"].get(name) or 0) > 50:
            yield f"{name}: it mostly misses it. Label it at other sizes, angles and light."
        else:
            yield f"{name}: it claims too much. Label photos that show what it is mistaken for."
    for name, share in (_measured(review["moved_in_memory"]) | _large(review["moved"])).items():
        if share > LARGE_MOVE and name != BACKGROUND and name not in review["learned"]:
            yield (
                f"{name}: {share:.0f}% of it moved. Unless that is where the new class stood "
                f"unlabelled, add photos that show {name}, and leave it unlabelled in them."
            )


def review_table(review: Review) -> Table:
    metric = METRICS[review["metric"]] + " on training images" * (review["source"] == "training")
    columns = {metric: review["learned"]}
    columns |= {"was": review["was"]} if review["was"] else {}
    columns |= {"moved %": review["moved"]}
    columns |= {"in memory %": review["moved_in_memory"]} if review["moved_in_memory"] else {}
    for when in ("before", "after") if review["before"] else ():
        scores = review[when]["classes"]
        old = mean(scores.get(name) for name in review["before"]["classes"])
        columns[when] = {**scores, "mean (old)": old}
    names = dict.fromkeys(name for column in columns.values() for name in column)
    table = [("class", *columns)]
    table += [(name, *(figure(column.get(name)) for column in columns.values())) for name in names]
    if review["metric"] == "pq" or not review["photos"]:
        return table
    ranges = [
        "likely",
        *(_range_text(review, name) if name in review["learned"] else "" for name in names),
    ]
    return [(*row[:2], text, *row[2:]) for row, text in zip(table, ranges, strict=True)]


def review_key(review: Review) -> list[str]:
    metric, images = METRICS[review["metric"]], counted(review["images"], "image")
    source = {
        "held-out": f"on the held-out split ({images})",
        "trial": f"on {images}, each by a trial that left it out. The saved model saw them all",
        "training": f"on {images} that were trained on, so far too high",
    }[review["source"]]
    key = [f"{metric}: scores {source}."]
    if review["ranges"]:
        is_trial = review["source"] == "trial"
        odds = "2 times in 3. It is lower if most lack the class" if is_trial else "8 times in 10"
        key.append(f"likely: where it lies on other photos, about {odds}.")
    if review["was"]:
        key.append("was: the old model's score on the same images.")
    key.append("moved %: how much of an old class went to another. A corrected mistake is no move.")
    if review["moved_in_memory"]:
        key.append("in memory %: the same on stored features of the old data, not trained on.")
    if review["before"]:
        key.append(f"before, after: {metric} on the data given to check on.")
    return key


def review_text(review: Review) -> str:
    table, steps = as_text(review_table(review)), (f"  {line}" for line in advice(review))
    return "\n".join([headline(review), table, *review_key(review), "What next:", *steps])


def _is_judged(review: Review, name: str) -> bool:
    # Models of format 1 record only how many images there were in all.
    enough = review["photos"].get(name, review["images"]) >= FEWEST_PHOTOS
    return enough and review["source"] != "training" and review["learned"][name] is not None


def _range_text(review: Review, name: str) -> str:
    if name not in review["ranges"]:
        return "too few to tell"
    low, high = review["ranges"][name]
    return f"{low:.0f} to {high:.0f}"


def _score_text(review: Review, name: str) -> str:
    is_range, was = name in review["ranges"], review["was"].get(name)
    score = _range_text(review, name) if is_range else figure(review["learned"][name])
    return f"{score} for {name}" + ("" if was is None else f" (it was {was:.0f})")


def _measured(figures: Mapping[str, float | None]) -> dict[str, float]:
    return {name: value for name, value in figures.items() if value is not None}


def _large(moves: Mapping[str, float | None]) -> dict[str, float]:
    return {name: share for name, share in _measured(moves).items() if share > LARGE_MOVE}
