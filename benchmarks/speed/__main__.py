"""segrow against its peers, each in a process of its own, on CUDA if there is a card.

python benchmarks/speed [WORK...]
"""

import json
import resource
import subprocess
import sys
import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path
from statistics import median

from segrow.metrics.tables import as_text

BOTH = ("fp32", "bf16")
# Our work: the peer's, and for each row of the table the precisions that it may choose from.
ROWS = {
    "mask2former_step": ("mask2former_step", [BOTH]),
    "mask2former_command": ("mask2former_step", [BOTH]),
    "simcis_step": ("mask2former_step", [BOTH]),
    "panoptic_prediction": ("panoptic_prediction", [BOTH]),
    "saf_step": ("saf_step", [("fp32",), ("bf16",)]),
    "dino_prediction": ("dino_prediction", [("fp32",), ("bf16",)]),
    "miou": ("miou", [("-",)]),
    "pq": ("pq", [("-",)]),
}


def run_here(side, work, root, *options):
    """Print the median seconds, and the peak memory in GB."""
    seconds = getattr(import_module(side), work)(Path(root), *options) or [0]
    import torch

    processes = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    peak = max(resource.getrusage(who).ru_maxrss for who in processes) * 1024
    on_card = torch.cuda.is_initialized() and torch.cuda.max_memory_allocated()
    print(json.dumps([median(seconds), (on_card or peak) / 1e9]))


@cache
def run_apart(*job):
    command = [sys.executable, Path(__file__).parent, "--job", *job]
    result = json.loads(subprocess.check_output(command).splitlines()[-1])
    print(*job[:2], *job[3:], result, file=sys.stderr)
    return result


def has_bf16():
    """Emulated bf16 is slow, and would flatter segrow."""
    from segrow.models.devices import find_device
    from segrow.models.precision import uses_bf16

    return uses_bf16("auto", find_device())


def compare(works, root):
    run_apart("inputs", "write_all", root)
    yield "work", "segrow s", "peer s", "peer in", "ratio", "segrow GB", "peer GB", "share"
    for work in works:
        (seconds, memory), (theirs, rows) = run_apart("ours", work, root), ROWS[work]
        for precisions in rows:
            native = [p for p in precisions if p != "bf16" or has_bf16()]
            if not (tried := [(*run_apart("peers", theirs, root, p), p) for p in native]):
                continue
            peer_seconds, peer_memory, precision = min(tried)
            times = (f"{seconds:.3f}", f"{peer_seconds:.3f}", precision)
            sizes = (f"{memory:.1f}", f"{peer_memory:.1f}", f"{memory / peer_memory:.0%}")
            yield work, *times, f"{peer_seconds / seconds:.2f}", *sizes


if sys.argv[1:2] == ["--job"]:
    run_here(*sys.argv[2:])
else:
    with tempfile.TemporaryDirectory() as folder:
        print(as_text(list(compare(sys.argv[1:] or ROWS, folder))))
