"""Whether chains have mixed: split R-hat and the effective sample size."""

from dataclasses import dataclass

MAX_R_HAT = 1.05
MIN_ESS = 100


class MixingWarning(UserWarning):
    """The chains disagree or are too short, so summaries of their draws may be wrong."""


@dataclass(frozen=True)
class Diagnostics:
    """Diagnostics say how a run went. Fields that do not apply to it are None.

    Attributes:
        acceptance: Mean acceptance probability after warm-up.
        r_hat: The largest split R-hat over Q-values, of the draws or their absolute deviations.
        ess: The smallest effective sample size over Q-values.
        warmup: Steps that each chain took before it kept any draw.
    """

    acceptance: float | None
    r_hat: float | None
    ess: float | None
    warmup: int

    @property
    def mixed(self) -> bool:
        """This is true if R-hat is below 1.05 and the effective sample size at least 100."""
        if self.r_hat is None or self.ess is None:
            return True
        return self.r_hat < MAX_R_HAT and self.ess >= MIN_ESS

    def describe(self) -> str:
        """Put the diagnostics into words.

        Returns:
            One line of text.
        """
        if self.r_hat is None:
            return "no noise, so every draw is Q*"
        effort = (
            f"{self.warmup:,} iterations"
            if self.acceptance is None
            else f"acceptance {self.acceptance:.2f}"
        )
        return f"{effort}, R-hat {self.r_hat:.3f}, ESS {self.ess:,.0f}"
