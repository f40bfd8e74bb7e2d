"""Time and peak memory of `segrow learn` as a whole process, adding CamVid's pedestrians.

python benchmarks/learn_cost.py MODEL CAMVID, where MODEL is step 4 of camvid-7-1
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from segrow.data.readers import open_split
from segrow.data.sample import LazySamples
from segrow.data.streets import write_plain

model, data = sys.argv[1], open_split(sys.argv[2], "train", ())
showing = [index for index in range(len(data)) if "pedestrian" in data.labels(index).areas()]
frames = data.subset(showing[:: len(showing) // 40][:40])

with tempfile.TemporaryDirectory() as folder:
    # The larger set repeats the frames, so that it finds their features in the cache.
    for count, cache in ((40, "empty"), (400, "filled")):
        new = Path(folder) / str(count)
        samples = LazySamples(count, lambda index: frames[index % 40])
        write_plain(new, "", samples, ["background", "pedestrian"])
        command = [sys.executable, "-m", "segrow", "learn", model, new, "--out", f"{new}-model"]
        command += ["--iterations", "200"] * (count > 40)
        started = time.perf_counter()
        child = subprocess.Popen(command, env=os.environ | {"SEGROW_CACHE": folder})
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        seconds = time.perf_counter() - started
        print(
            f"{count} frames, cache {cache}: {seconds:.1f} s, {usage.ru_maxrss // 1024} MB",
            flush=True,
        )
