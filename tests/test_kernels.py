"""Compiled code on disk is used while it is right, and no longer."""

import importlib
import subprocess
import sys

import pytest
from numba.core import caching

KERNEL = "import numpy as np\nfrom robustcast._utils.arrays import kernel\n"
FILES = {
    "k_numbers": "import numpy as np\nSCALE = 2\nTABLE = np.array([100.0])\nUNUSED = 1\n",
    "k_inner": KERNEL + "@kernel\ndef inner(x):\n    return x + 1\n",
    "k_middle": KERNEL + "import k_inner\n@kernel\ndef middle(x):\n    return k_inner.inner(x)\n",
    "k_outer": KERNEL
    + "from k_middle import middle\nfrom k_numbers import SCALE, TABLE\n"
    + "@kernel\ndef outer(x):\n    return SCALE * middle(x) + TABLE[0]\n",
}


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Imports the files afresh, and gives the result and whether it had to be compiled."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name, source in FILES.items():
        (tmp_path / f"{name}.py").write_text(source)

    def run():
        importlib.invalidate_caches()
        for name in FILES:
            sys.modules.pop(name, None)
        outer = importlib.import_module("k_outer").outer
        return outer(1), bool(outer.stats.cache_misses)

    return run


def test_a_kernel_is_compiled_again_only_when_something_that_it_uses_changed(start, tmp_path):
    assert start() == (104, True)
    for name, old, new, expected in [
        ("k_numbers", "UNUSED = 1", "UNUSED = 22", (104, False)),
        ("k_inner", "@kernel", "# A comment.\n@kernel", (104, False)),
        ("k_inner", "x + 1", "x + 10", (122, True)),
        ("k_numbers", "SCALE = 2", "SCALE = 3", (133, True)),
        ("k_numbers", "100.0", "200.0", (233, True)),
    ]:
        path = tmp_path / f"{name}.py"
        path.write_text(path.read_text().replace(old, new))
        assert start() == expected
    # Nothing in the key may differ from process to process.
    script = "from k_outer import outer; print(outer(1), len(outer.stats.cache_misses))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"233.0 0\n"


def test_kernels_run_where_nothing_can_be_written(start, tmp_path, monkeypatch, caplog):
    # Permissions do not stop root, but a file in the place of a folder does.
    (tmp_path / "__pycache__").touch()
    monkeypatch.setattr(caching.config, "CACHE_DIR", "")
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "__pycache__"))
    assert start() == (104, True)
    assert caplog.text.count("Set NUMBA_CACHE_DIR") == 1


def test_a_save_that_fails_leaves_no_old_code_to_run(start, tmp_path):
    assert start() == (104, True)
    path = tmp_path / "k_outer.py"
    path.write_text(path.read_text().replace("+ TABLE", "- TABLE"))
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)); "
        "from k_outer import outer; print(outer(1))"
    )
    assert subprocess.check_output([sys.executable, "-Bc", script], cwd=tmp_path) == b"-96.0\n"
    assert start() == (-96, True)
    assert start() == (-96, False)


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda kept: kept[:-100], lambda kept: kept[:900] + b"?" * 9 + kept[909:]],
    ids=["empty", "cut off", "overwritten"],
)
def test_a_damaged_file_is_a_miss(start, tmp_path, damage):
    start()
    for path in (tmp_path / "__pycache__").iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert start() == (104, True)
    assert start() == (104, False)


def test_an_argument_whose_fields_have_moved_is_read_in_their_new_order(start, tmp_path):
    (tmp_path / "k_outer.py").write_text(
        KERNEL + "import k_numbers\n@kernel\ndef low(pair):\n    return pair.low\n"
        "def outer(x):\n    return low(k_numbers.Pair(low=1, high=2))\nouter.stats = low.stats\n"
    )
    for fields in ("low high", "high low"):
        source = f"from collections import namedtuple\nPair = namedtuple('Pair', '{fields}')\n"
        (tmp_path / "k_numbers.py").write_text(source)
        assert start() == (1, True)
