"""A seeded sample of the exam. Its ceilings only ever come down."""

import numpy as np

from simulations import exam, worlds


def test_few_worlds_are_failed_and_the_regret_is_low():
    marks = [exam.sit(worlds.draw(seed)) for seed in range(100)]
    assert sum(bool(each.failures) for each in marks) <= 8
    assert np.exp(np.mean([np.log(each.regret) for each in marks])) <= 1.25
