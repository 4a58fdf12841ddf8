"""ICP beside causalicp, from raw rows: CPU time on one thread.

pip install -r benchmarks/peers/icp.txt    # best in an environment of its own
python -m benchmarks.icp.speed [subsets] [search] [first]
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import causalicp
import numpy as np
from threadpoolctl import threadpool_limits

from robustcast.estimators.causes import icp
from simulations.causes import Data, Setting, two_causes

FIRST_CALL = """
import time, numpy as np, robustcast as rc
x = np.random.default_rng(0).normal(size=(1000, {width}))
start = time.process_time()
rc.icp(x[:, 1:], x[:, 0], np.arange(1000) // 500, test="{test}")
print(time.process_time() - start)
"""


def timed(run: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = run()
        seconds.append(time.process_time() - start)
    return float(np.median(seconds)), result


def time_peer(data: Data) -> tuple[float, Any]:
    x, y, env = data
    parts = [np.column_stack([x, y])[env == code] for code in np.unique(env)]
    return timed(lambda: causalicp.fit(parts, x.shape[1], alpha=0.05))


def subsets() -> None:
    for width in (10, 12):
        data = two_causes(np.random.default_rng(0), 2000, 5, width)
        peer, answer = time_peer(data)
        print(f"p = {width}: causalicp {peer:.2f} s, finds {sorted(answer.estimate or [])}")
        for test, repeats in (("chow", 31), ("residual", 31), ("auto", 31)):
            seconds, found = timed(partial(icp, *data, test=test), repeats)
            print(f"  {test}: {seconds * 1e3:.2f} ms, {peer / seconds:,.0f}×, finds {found.causes}")
        # The worst case: environments that change nothing, so that every set gets the whole test.
        order = np.random.default_rng(0).permutation(len(data[1]))
        alike = data[0][order], data[1][order], data[2]
        seconds = timed(partial(icp, *alike), 5)[0]
        print(f"  auto, alike environments: {seconds * 1e3:.0f} ms, {peer / seconds:,.0f}×")


def search() -> None:
    rng = np.random.default_rng(1)
    large = time_peer(two_causes(rng, 2000, 5, 8))[0]
    small = np.median([time_peer(Setting.draw(rng, 8).sample(rng))[0] for _ in range(9)])
    print(f"causalicp at p = 8: {large:.3f} s on 10,000 rows, {small:.3f} s on the report's design")
    for width, runs in ((40, 1000), (100, 200)):
        draws = (Setting.draw(rng, width).sample(rng) for _ in range(runs))
        results = [timed(partial(icp, *data, test="chow")) for data in draws]
        seconds = np.array([result[0] for result in results])
        found = [result[1] for result in results]
        exact = np.array([each.screened is None and not each.undecided for each in found])
        useful = np.array([bool(each.causes) for each in found])
        median = np.median(seconds)
        print(
            f"p = {width}: median {median * 1e3:.2f} ms (1/{large / median:,.0f} and "
            f"1/{small / median:,.0f} of those), "
            f"99th percentile {np.quantile(seconds, 0.99):.2f} s, "
            f"{exact.mean():.1%} of {runs} decided, "
            f"{sum(each.screened is not None for each in found)} screened; "
            f"median {np.median(seconds[useful]) * 1e3:.2f} ms in the {useful.sum()} with a cause"
        )


def first() -> None:
    for test, width in (("chow", 11), ("chow", 41), ("auto", 11), ("score", 41)):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", FIRST_CALL.format(width=width, test=test)]
            settings = os.environ | {"NUMBA_CACHE_DIR": cache}
            cold, warm = (float(subprocess.check_output(command, env=settings)) for _ in range(2))
        print(f"first call, {test}, p = {width - 1}: {cold:.1f} s to compile, then {warm:.1f} s")


if __name__ == "__main__":
    with threadpool_limits(1):
        icp(*two_causes(np.random.default_rng(0), 100), search=True)
        for part in (subsets, search, first):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part()
