"""The result of one numerical check."""

from dataclasses import dataclass, field
from typing import Literal

from ebo_theory.inputs import Array


@dataclass(frozen=True)
class Check:
    """A claim, tested as `measured <relation> bound`. It is truthy only if it passed.

    Attributes:
        name: A stable identifier.
        claim: The claim, in words.
        measured: The number that was measured; None if the check was skipped.
        bound: The number to compare it with; None if the check was skipped.
        detail: What was measured, or why it was not.
        relation: How `measured` must compare with `bound`.
        tolerance: The allowance for rounding, added to `bound` before comparing.
        witness: For a contraction check, the two sets of samples with the worst ratio.
    """

    name: str
    claim: str
    measured: float | None
    bound: float | None
    detail: str
    relation: Literal["<=", ">"] = "<="
    tolerance: float = 0.0
    witness: tuple[Array, Array] | None = field(default=None, repr=False, compare=False)

    @property
    def verdict(self) -> Literal["pass", "fail", "skipped"]:
        """The outcome: `pass`, `fail` or `skipped`."""
        if self.measured is None or self.bound is None:
            return "skipped"
        limit = self.bound + self.tolerance
        holds = self.measured <= limit if self.relation == "<=" else self.measured > limit
        return "pass" if holds else "fail"

    def __bool__(self) -> bool:
        return self.verdict == "pass"


def too_large(name: str, claim: str, max_pairs: int) -> Check:
    return Check(name, claim, None, None, f"runs up to {max_pairs:,} state-action pairs")
