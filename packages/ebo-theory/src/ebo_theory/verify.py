"""Both theorems, checked on one MDP."""

from dataclasses import dataclass

from ebo_theory import bellman, moments
from ebo_theory.checks import Check
from ebo_theory.contraction import check_contraction, check_euclidean_bound
from ebo_theory.gaussian import GaussianNoise
from ebo_theory.inputs import Array, InputError, Seed, as_generator, as_number
from ebo_theory.lyapunov import check_solvable_size, fixed_point
from ebo_theory.mdp import MDP, PAPER_NOISE_VARIANCE, require_mdp
from ebo_theory.planning import evaluate_policy

# Closer to 1, the allowance for rounding would be wide enough to hide a real error.
MAX_DISCOUNT = 0.999999
MAX_NOISE_VARIANCE = 1e100


@dataclass(frozen=True, eq=False)
class Report:
    """What `verify_mdp` found.

    Attributes:
        mean: [S, A], of the fixed point of one-step evaluation.
        covariance: [SA, SA], of that fixed point.
        checks: Each claim with its measured value, bound and verdict.
    """

    mean: Array
    covariance: Array
    checks: tuple[Check, ...]

    @property
    def passed(self) -> bool:
        """Whether no check failed. Some may have been skipped."""
        return all(check.verdict != "fail" for check in self.checks)


def verify_mdp(mdp: MDP, *, noise_var: float = PAPER_NOISE_VARIANCE, seed: Seed = 0) -> Report:
    """Check Theorems 1 and 2 on an MDP, as `ebo-theory verify` does.

    Args:
        mdp: The MDP. Its policy is evaluated, or else the uniform one.
        noise_var: The noise is N(0, noise_var·I).
        seed: A whole number, or a NumPy generator, for the random laws and Monte Carlo chains.

    Returns:
        The fixed point and the checks. On a large MDP the costlier checks are skipped.

    Raises:
        InputError: If the variance is negative, γ exceeds 0.999999, or the MDP has more than
            2,000 states or 10,000 pairs.

    Examples:
        >>> from ebo_theory import paper_mdp
        >>> verify_mdp(paper_mdp()).passed
        True
    """
    require_mdp(mdp)
    variance = as_number("the noise variance", noise_var, minimum=0)
    if variance > MAX_NOISE_VARIANCE:
        raise InputError(f"the noise variance is {variance:g}; give at most {MAX_NOISE_VARIANCE:g}")
    if mdp.gamma > MAX_DISCOUNT:
        raise InputError(
            f"gamma is {mdp.gamma}, too near 1 to check in float64; give at most {MAX_DISCOUNT}"
        )
    check_solvable_size(mdp.rewards.size, mdp.num_states)
    rng, noise = as_generator(seed), GaussianNoise(variance=variance)
    evaluation = bellman.evaluation_operator(mdp)
    fixed = fixed_point(evaluation, noise)
    checks = (
        check_contraction(evaluation, noise, seed=rng),
        check_contraction(bellman.n_step_operator(mdp, 3), noise, seed=rng),
        check_contraction(bellman.lambda_operator(mdp, 0.95), noise, seed=rng),
        check_contraction(bellman.optimality_operator(mdp), noise, seed=rng),
        check_euclidean_bound(evaluation, noise, fixed),
        moments.check_mean(evaluation, fixed, evaluate_policy(mdp)),
        moments.check_stationary(evaluation, variance, fixed),
        moments.check_kronecker(evaluation, variance, fixed),
        moments.check_iteration(evaluation, variance, fixed),
        *moments.check_monte_carlo(evaluation, variance, fixed, rng),
    )
    return Report(fixed.mean, fixed.covariance, checks)
