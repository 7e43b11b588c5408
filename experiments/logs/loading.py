"""The processor time and peak memory of reading a CSV of a million rows and 30 columns."""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from script_support import run_script

from ecppo.logs.reading import named, read_log
from ecppo.training.logged import reading_config

STATE = [f"sensor_{number}" for number in range(26)]


def write(path: Path, rows: int) -> None:
    numbers = np.random.default_rng(0).normal(size=(rows, 28)).round(5)
    table = pd.DataFrame(numbers, columns=[*STATE, "action", "reward"])
    table.assign(episode=np.arange(rows) // 1000, done=0).to_csv(path, index=False)


def main(rows: int = 1_000_000) -> None:
    """Write such a file in another process, and read it in this one.

    Args:
        rows: Its length.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(write, (path, rows))
        config = reading_config(
            {"env": "object:", "data": named(path), "columns": {"state": STATE}}
        )
        started = time.process_time()
        log = read_log(named(path), config, None)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{len(log):,} rows in {time.process_time() - started:.0f} s, with {peak:.2f} GB at most")


if __name__ == "__main__":
    sys.exit(run_script(main))
