"""The choices in an ICP run."""

from dataclasses import dataclass
from numbers import Integral, Real

from robustcast._utils.errors import InputError

MOMENT_TESTS = ("chow", "residual", "block", "score")
BINARY_TESTS = ("likelihood-ratio", "sukhatme-fisher", "sukhatme-fisher-raw", "logistic-block")
TESTS = ("auto", *MOMENT_TESTS, "ks", "ranks", *BINARY_TESTS)
SCREENS = ("lasso", "sqrt-lasso", "holp")


@dataclass(frozen=True)
class ICPSettings:
    """`robustcast.icp` describes each field."""

    alpha: float = 0.05
    test: str = "auto"
    gof: float | None = None
    block_length: int | None = None
    search: bool = False
    budget: int | None = None
    screen: str | None = None
    keep: int = 12

    def __post_init__(self) -> None:
        for name, level in (("alpha", self.alpha), ("gof", self.gof)):
            if level is not None and not (isinstance(level, Real) and 0 < level < 1):
                raise InputError(
                    f"{name} is {level!r}. Give a level between 0 and 1, such as 0.05."
                )
        for name in ("block_length", "budget", "keep"):
            number = getattr(self, name)
            if number is not None and not (isinstance(number, Integral) and int(number) >= 1):
                raise InputError(f"{name} is {number}. Give a whole number, 1 or more.")
        if self.test not in TESTS:
            raise InputError(f"There is no test {self.test!r}. Use one of: {', '.join(TESTS)}.")
        if self.screen not in (None, *SCREENS):
            raise InputError(f"There is no screen {self.screen!r}. Use: {', '.join(SCREENS)}.")
        if self.search and self.test not in ("auto", "chow", "score"):
            raise InputError(f"The search needs test 'chow' or 'score', not {self.test!r}.")
        if self.block_length and self.test not in ("auto", "block", "score", "logistic-block"):
            raise InputError(f"Test {self.test!r} has no blocks. Leave out the block length.")

    @property
    def cut_off(self) -> float:
        """The model stands if some set's p-value is above this."""
        return max(self.alpha, self.gof or 0.0)
