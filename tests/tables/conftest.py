import pytest

from robustcast.tables.columns import Columns
from robustcast.tables.read import Upload, read_table


@pytest.fixture
def load():
    """Read text or bytes as data.csv, with time `t` and target `y` unless told otherwise."""

    def load(content, time="t", target="y", grid=None, **settings):
        data = content.encode() if isinstance(content, str) else content
        return read_table(Upload("data.csv", data), Columns(time, target, **settings), grid)

    return load


@pytest.fixture
def load_times(load):
    """Read a file with these times and the targets 0, 1, 2 and so on."""

    def load_times(times, **settings):
        rows = "".join(f'"{time}",{number}\n' for number, time in enumerate(times))
        return load(f"t,y\n{rows}", **settings)

    return load_times
