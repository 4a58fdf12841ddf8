from dataclasses import dataclass

from robustcast.forecasting.candidates.base import Candidate


@dataclass
class Pretrained(Candidate):
    model: str = ""
