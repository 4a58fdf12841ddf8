import pytest

from robustcast._utils.errors import InputError
from robustcast_services.config import load_config

MINIMAL = """
[streams.sales]
horizon = 7
[streams.sales.columns]
time = "day"
target = "sold"
missing = [-999]
[[streams.sales.sources]]
path = "data/sales.csv"
"""


@pytest.fixture
def write(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "robustcast.toml").write_text(text, encoding)
        return tmp_path / "robustcast.toml"

    return write


def test_paths_start_from_the_file_and_single_names_need_no_list(write, tmp_path):
    config = load_config(write(MINIMAL, "utf-8-sig"))
    stream = config.streams["sales"]
    assert config.store == f"sqlite:///{tmp_path}/robustcast.db"
    assert stream.sources[0].folder == tmp_path
    assert (stream.name, stream.columns.time, stream.columns.missing) == (
        "sales",
        ("day",),
        ("-999",),
    )


def test_the_environment_names_the_store_and_its_password_is_not_shown(write, monkeypatch):
    monkeypatch.setenv("ROBUSTCAST_STORE", "postgres://me:p%40ss@127.0.0.1/forecasts")
    config = load_config(write(MINIMAL))
    assert config.store == "postgresql+psycopg://me:p%40ss@127.0.0.1/forecasts"
    assert "p%40ss" not in repr(config)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("stor = 'x'" + MINIMAL, "stor is not a known setting. Did you mean 'store'?"),
        (MINIMAL.replace("horizon", "horizn"), "streams.sales.horizn is not a known"),
        (MINIMAL + "[streams.sales.model]\ngama = 2", "model.gama is not a known setting. Did"),
        (MINIMAL + "[streams.sales.schedule]\ngrace = 2", "schedule.grace is not a known"),
        (MINIMAL + "[streams.sales.schedule]\nrefit = 'daily'", "'daily' is not a crontab line"),
        (MINIMAL + "[streams.sales.model]\ngamma = -1", "streams.sales.model: gamma is -1"),
        (
            MINIMAL + "paht = 'x'",
            "sources[1].file.paht is not a known setting. Did you mean 'path'",
        ),
        (MINIMAL.replace('target = "sold"', ""), "streams.sales.columns.target is missing"),
        (MINIMAL.replace("= 7", "= 0"), "streams.sales.horizon: Input should be greater"),
        (MINIMAL.replace("sales]", "sales"), "line 2"),
        (MINIMAL.replace(".sales", '."a/b"'), "no slash"),
        ("store = 'mysql://me:hunter2@127.0.0.1/x'" + MINIMAL, "SQLite file or PostgreSQL"),
        (
            MINIMAL + "[[notifiers]]\nkind='slack'\nurl='http://127.0.0.1/hunter2'",
            "notifiers[1].slack",
        ),
        ("scheduler = 'nowhere'" + MINIMAL, "scheduler: A Dask scheduler's address"),
        ("", "streams is missing"),
    ],
)
def test_a_mistake_is_refused_with_its_place(write, text, words):
    with pytest.raises(InputError) as refusal:
        load_config(write(text))
    assert words in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_a_missing_file_points_to_init(tmp_path):
    with pytest.raises(InputError, match="robustcast init"):
        load_config(tmp_path / "robustcast.toml")
