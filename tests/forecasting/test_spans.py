from datetime import date

import numpy as np
import pytest

from robustcast.forecasting.data.calendar.spans import covered
from robustcast.forecasting.settings import Span
from tests.forecasting.streams import learnt, table


@pytest.mark.parametrize(
    ("every", "start", "end", "count"),
    [
        ("1d", "2021-03-05", None, 1),
        ("1d", "20210305", None, 1),
        ("1d", "5 March 2021", None, 1),
        ("1d", date(2021, 3, 5), date(2021, 3, 7), 3),
        ("1d", "2021-03", None, 31),
        ("1d", "Feb 2021", "March 2021", 59),
        ("1d", "2021 W10", None, 7),
        ("1d", "2021 Q2", None, 91),
        ("1d", "2022", None, 365),
        ("1h", "2021-01-10", None, 24),
        ("1h", "2021-01-10 03:00", "2021-01-10 05:00", 3),
        ("1h", "2021-01-10 3am", "2021-01-10 5 PM", 15),
        ("1h", "2021-01-10 12 AM", None, 1),
        ("1h", "13.01.2021 00.00", None, 1),
        ("1h", "202101100000", None, 1),
        ("1d", "13.01.2021 10.30", None, 1),
        ("1w", "2021 W10", None, 1),
        ("1mo", "2021-03", None, 1),
        ("1mo", "2022", None, 12),
    ],
)
def test_a_span_covers_all_that_its_end_names(every, start, end, count):
    data = table({"north": np.ones(800)}, every)
    span = Span("closed", start, end, "north")
    inside = covered((span,), data.grid, data.periods(), ("south", "north"))
    assert inside.sum(axis=0).tolist() == [0, count]


def test_a_misspelt_series_is_pointed_out():
    data = table({"north": np.arange(40.0)})
    learner = learnt(data, 2, exclude=(Span("fault", "2021-01-06", series=("north", "nroth")),))
    notes = learner.model().forecast(data).notes
    assert next(note for note in notes if "lacks" in note).startswith("nroth: ")
