import math
import random
from itertools import pairwise

import pytest

from robustcast_services.trainer.spacing import redundant, stops


@pytest.mark.parametrize("longest_pause", [1, 5, 400])
def test_checkpoints_stay_few_and_going_back_costs_a_bounded_multiple(longest_pause):
    draw, step, kept, end = random.Random(0), 24, [], 0
    while end < 4000 * step:
        start, end = end, end + step * draw.randint(1, longest_pause)
        for stop in stops(start, end, step):
            kept.insert(0, stop)
            kept = [frontier for frontier in kept if frontier not in redundant(kept, step)]
        assert kept[0] == end
        assert len(kept) <= 9 + 2 * math.log(end / step, 8)
        for newer, older in pairwise([*kept, 0]):
            assert end - older <= max(2 * step, 9 * (end - newer))
