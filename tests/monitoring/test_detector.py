import doctest
import pickle

import numpy as np
import pytest
from river import base

from robustcast._utils.errors import InputError
from robustcast.monitoring import detector as module
from robustcast.monitoring.detector import InvarianceDetector


def test_the_example_in_the_docstring():
    assert doctest.testmod(module) == (0, 4)


@pytest.mark.parametrize("block_size", [1, 24])
def test_one_shift_is_one_detection_across_a_restart(block_size):
    values = np.random.default_rng(0).normal(0, 0.1, 2000) + np.repeat([0.8, 0.4], 1000)
    detector, detections = InvarianceDetector(block_size, false_alarm_every=10_000), []
    assert isinstance(detector, base.DriftDetector)
    for step, value in enumerate(values):
        detector.update(value - 0.8)
        detections += [step] * detector.drift_detected
        if step == 1500:
            detector = pickle.loads(pickle.dumps(detector))
    assert len(detections) == 1
    assert 1000 <= detections[0] < 1000 + 6 * block_size
    assert detector.variables == ()
    assert detector.clone().block_size == block_size


def test_inputs_may_be_missing_or_appear_late():
    rng, detector, named = np.random.default_rng(2), InvarianceDetector(), []
    for step in range(24 * 150):
        inputs = {"early": rng.normal()} if step % 5 else {}
        if step >= 24 * 30:
            inputs["late"] = rng.normal()
        detector.update(rng.normal() + (step >= 24 * 120) * inputs.get("late", 0), inputs)
        named += [detector.variables] * detector.drift_detected
    assert named == [("late",)]


def test_text_is_refused_at_once_and_by_name():
    with pytest.raises(InputError, match="'city' is 'Oslo'"):
        InvarianceDetector().update(0.1, {"price": 2, "city": "Oslo"})
