"""The kernel's whole update against its specification, the loop in `Trainer`."""

import dataclasses
import types
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ecppo.agents.configuration import make_config
from ecppo.agents.ppo.agent import PolicyLoss, ValueLoss
from ecppo.core.clipping import SigmoidSchedule
from ecppo.core.distributions import Categorical, Gaussian, MultiCategorical
from ecppo.critics.base import Critic
from ecppo.critics.ensemble import EnsembleCritic
from ecppo.critics.laplace import LaplaceCritic
from ecppo.kernels import update as update_kernel
from ecppo.kernels.backend import Choice, threads_per_call
from ecppo.kernels.rows import Batch, create_store
from ecppo.learning import fused
from ecppo.learning.learn import Trainer
from ecppo.learning.model import ActorCritic
from ecppo.learning.optimizers import Optimizer
from ecppo.learning.plan import Plan
from ecppo.learning.terms import Learning, LossTerm, Samples
from ecppo.learning.trajectory import Features, Trajectory
from ecppo.networks.perceptron import Perceptron

GAUSSIAN = Gaussian((2,), (-1.0, -1.0), (1.0, 1.0))


class Params(NamedTuple):
    actor: Any
    distribution: Any
    critic: Any
    third: Any


def laplace(fixed_sigma):
    return LaplaceCritic(3, 1.0, 0.1, 0.5, fixed_sigma, False)


@dataclasses.dataclass(frozen=True)
class Case:
    critic: Critic
    actions: object
    activation: str
    hidden: tuple = (16, 24)
    layer_norm: bool = False
    features: int = 5
    minibatch: int = 131
    density: float = 1.0
    walls: int = 0
    masked: bool = False
    apart: bool = False
    weighted: bool = False
    third_task: bool = False
    target_kl: float | None = None


CASES = {
    "ensemble on sparse repeats": Case(
        EnsembleCritic(3, 1.0),
        Categorical(4),
        "relu",
        features=70,
        density=0.03,
        masked=True,
        weighted=True,
    ),
    "laplace that stops early": Case(laplace(False), GAUSSIAN, "leaky_relu", target_kl=0.002),
    "three terms with weights": Case(
        laplace(False), GAUSSIAN, "tanh", weighted=True, third_task=True
    ),
    "several choices": Case(
        Critic(), MultiCategorical((2,), (3, 2), (0, 0)), "tanh", (7,), minibatch=3, apart=True
    ),
    "a padded norm": Case(laplace(False), Categorical(3), "tanh", (21, 64), layer_norm=True),
    "a background": Case(laplace(False), GAUSSIAN, "relu", features=70, density=0.03, walls=20),
    "no hidden layer": Case(laplace(False), GAUSSIAN, "relu", ()),
    "deep and wide": Case(laplace(True), Categorical(2), "relu", (130, 65, 9), minibatch=450),
}
QUICK = list(CASES)[:2]


pytestmark = pytest.mark.usefixtures("kernels_on_the_cpu")


def build(case):
    """A function (native, learning, samples) -> one update of six steps, and its arguments."""
    random, size = np.random.default_rng(0), 3 * case.minibatch
    config = dataclasses.replace(
        make_config({"env": "CartPole-v1", "agent": "ppo", "preset": "paper"}),
        num_envs=3, rollout_steps=case.minibatch, minibatches=3, epochs=2,
    )  # fmt: skip
    actor, value = (
        Perceptron((case.features, *case.hidden, n), case.activation, 1.0, case.layer_norm)
        for n in (case.actions.size, 1)
    )
    model = ActorCritic(
        spaces=types.SimpleNamespace(actions=case.actions),
        torso=None,
        actor=actor,
        value_network=value,
        critic=case.critic,
        normalize_observations=False,
    )

    def normal(*shape, scale=1.0):
        return np.float32(scale * random.normal(size=shape))

    def fill(leaf):
        scale = leaf.shape[1] ** -0.5 if leaf.ndim == 3 else 0.2
        return normal(*leaf.shape, scale=scale) if leaf.ndim else np.ones((), leaf.dtype)

    weights = jax.tree.map(fill, jax.eval_shape(model.init, jax.random.key(0)))
    weights = weights._replace(critic_state=jax.tree.map(np.abs, weights.critic_state))
    third = Perceptron((case.features, 20, 1), "relu")
    layers = jax.tree.map(fill, jax.eval_shape(lambda: third.init(jax.random.key(0))))
    params = Params(*weights.params[:3], layers if case.third_task else None)
    optimizer = Optimizer(0.01, 1e-3, 0.5)
    terms = [
        LossTerm(
            "actor", actor, PolicyLoss(case.actions, 0.1, SigmoidSchedule(), 0.01, "reference")
        ),
        LossTerm("critic", value, ValueLoss(0.5, 0.1), case.critic),
    ]
    if case.third_task:  # First, so that the critic's is the later of the two value losses logged.
        terms.insert(0, LossTerm("third", third, ValueLoss(2.0)))
    # With momentum, so that features which never occur still move. Feature 0 has none.
    state = jax.tree.map(
        lambda x: x**2 / 100, jax.tree.map(fill, jax.eval_shape(optimizer.init, params))
    )
    state = state._replace(adam=state.adam._replace(count=np.int32(7)))
    for moment in (state.adam.mean, state.adam.variance):
        moment.actor[0]["kernel"][:, 0] = 0
    observations = normal(size, case.features) * (
        random.random((size, case.features)) < case.density
    )
    observations[:, : case.features // 10] = 0
    if case.walls:
        observations[:, -case.walls :] = 0.5 * (random.random((size, case.walls)) < 0.9)
    observations[1::5] = observations[0]
    masks = random.random((size, case.actions.size)) < 0.6
    masks[:, 1] = True
    heads = len(weights.params.critic[0]["bias"])
    noise = (
        normal(size, case.actions.size),
        normal(size, scale=0.05),
        normal(size, heads, scale=0.1),
    )
    shared = normal(size, 1)
    advantages = [shared + normal(size, count, scale=0.3) for count in (heads, 3, 2)]

    sample_weights = np.float32(2 * random.random((2, size)) * (random.random((2, size)) < 0.8))

    def by_step(tree):
        return jax.tree.map(lambda x: x.reshape(case.minibatch, 3, *x.shape[1:]), tree)

    def data_of(params):
        batch, allowed = Batch.of(jnp.asarray(observations)), masks if case.masked else None
        outputs = model.policy_outputs(weights._replace(params=params), batch, allowed)
        actions = case.actions.sample(params.distribution, outputs, noise[0])
        log_probs, _ = case.actions.log_prob_and_entropy(params.distribution, outputs, actions)
        values = value.apply(params.critic, batch)[..., 0].T
        draws = advantages[1] if isinstance(case.critic, LaplaceCritic) else None
        samples = Samples(
            values + noise[2], advantages[0], draws, advantages[2] if case.apart else None,
            *(sample_weights if case.weighted else ()),
        )  # fmt: skip
        taken = {"actions": actions, "masks": allowed, "log_probs": log_probs + noise[1]}
        return by_step((taken | {"rewards": log_probs}, samples))

    taken, samples = jax.jit(data_of)(weights.params)

    def update(native, learning, samples):
        assert fused.obstacle(terms) is None
        store = create_store(jnp.asarray(observations), size + 3, native=native)
        fields = taken | {"features": Features(store, case.minibatch, 3, False)}
        trajectory = Trajectory(**dict.fromkeys(Trajectory._fields) | fields)
        plan = Plan({"update": Choice(native, "")})
        trainer = Trainer(config, plan, terms, optimizer, target_kl=case.target_kl)
        return trainer.learn(jax.random.key(1), learning, trajectory, samples)

    learning = Learning(params, state, {"critic": weights.critic_state})
    return jax.jit(update, static_argnums=0), learning, samples


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in CASES]
)
def test_an_update_equals_the_loop_on_any_number_of_threads(name):
    update, learning, samples = build(CASES[name])
    expected, actual = update(False, learning, samples), update(True, learning, samples)
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, got), wanted in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        tolerance = 3e-5 * abs(wanted).max() + 1e-7
        np.testing.assert_allclose(got, wanted, atol=tolerance, rtol=0, err_msg=str(path))
    if CASES[name].target_kl:
        assert 0 < actual[1]["optimizer_steps"] < 6
    else:
        assert 0 < actual[1]["clip_fraction"] < 1

    with threads_per_call(1):
        alone = jax.block_until_ready(update(True, learning, samples))
    jax.tree.map(np.testing.assert_array_equal, alone, actual)


def test_a_nan_advantage_reaches_the_loss_and_the_weights():
    update, learning, samples = build(CASES[QUICK[0]])
    spoiled = samples._replace(advantages=samples.advantages.at[4, 0, 0].set(np.nan))
    (params, *_), metrics = update(True, learning, spoiled)
    assert np.isnan([metrics["policy_loss"], metrics["value_loss"]]).all()
    assert np.isnan(params.actor[-1]["bias"]).all()


def test_a_sample_of_weight_0_teaches_nothing():
    update, learning, samples = build(CASES[QUICK[0]])
    unheard = samples.value_weights[..., None] == 0
    assert unheard.any()
    other = samples._replace(old_values=jnp.where(unheard, 50.0, samples.old_values))
    (expected, before), (actual, after) = (update(True, learning, s) for s in (samples, other))
    jax.tree.map(np.testing.assert_array_equal, actual, expected)
    assert after["value_loss"] > 100 * before["value_loss"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rates: dict(reversed(rates.items())), None),
        (lambda rates: rates | {"momentum": 0.9}, "needs no momentum"),
        (lambda rates: {n: r for n, r in rates.items() if n != "adam_eps"}, "needs adam_eps"),
        (lambda rates: rates | {"kl_limit": [1.0, 2.0]}, "needs kl_limit of another shape"),
    ],
)
def test_rates_reach_the_kernel_by_name(monkeypatch, change, message):
    case = CASES["several choices"]
    update, *arguments = build(case)
    expected = None if message else update(True, *arguments)
    monkeypatch.setattr(
        fused, "fused_update", lambda *all: update_kernel.fused_update(*all[:-1], change(all[-1]))
    )
    update, *arguments = build(case)
    if message is None:
        jax.tree.map(np.testing.assert_array_equal, update(True, *arguments), expected)
    else:
        with pytest.raises(Exception, match=message):
            jax.block_until_ready(update(True, *arguments))
