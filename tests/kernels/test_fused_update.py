"""The kernel's whole update against its specification: the same Trainer on a dense store."""

import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ecppo.agents.fused_update import can_fuse
from ecppo.agents.ppo.model import Model
from ecppo.agents.ppo.optimise import Trainer
from ecppo.agents.ppo.optimizers import Optimizer
from ecppo.agents.ppo.rollout import Rollout
from ecppo.agents.ppo.samples import Samples
from ecppo.config.reading import make_config
from ecppo.core.clipping import SigmoidSchedule
from ecppo.core.distributions import Categorical, Gaussian, MultiCategorical
from ecppo.critics.base import Critic
from ecppo.critics.ensemble import EnsembleCritic
from ecppo.critics.laplace import LaplaceCritic
from ecppo.kernels.backend import choose, threads_per_call
from ecppo.kernels.rows import Batch, create_store
from ecppo.networks.mlp import Perceptron

GAUSSIAN = Gaussian((2,), (-1.0, -1.0), (1.0, 1.0))


def laplace(fixed_sigma):
    return LaplaceCritic(3, 1.0, 0.1, 0.5, fixed_sigma, False)


@dataclasses.dataclass(frozen=True)
class Case:
    critic: Critic
    actions: object
    activation: str
    hidden: tuple = (16, 24)
    features: int = 5
    minibatch: int = 131
    density: float = 1.0
    masked: bool = False
    apart: bool = False
    target_kl: float | None = None


CASES = {
    "ensemble on sparse repeats": Case(
        EnsembleCritic(3, 1.0), Categorical(4), "relu", features=70, density=0.03, masked=True
    ),
    "laplace that stops early": Case(laplace(False), GAUSSIAN, "leaky_relu", target_kl=0.002),
    "several choices": Case(
        Critic(), MultiCategorical((2,), (3, 2), (0, 0)), "tanh", (7,), minibatch=3, apart=True
    ),
    "deep and wide": Case(laplace(True), Categorical(2), "relu", (130, 65, 9), minibatch=450),
}
QUICK = list(CASES)[:2]


@pytest.fixture(autouse=True, scope="module")
def kernels_on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        assert choose("network", "native").native
        yield


def build(case):
    """The model, a function (native) -> one update of six steps, and its arguments."""
    random, size = np.random.default_rng(0), 3 * case.minibatch
    config = dataclasses.replace(
        make_config({"env": "CartPole-v1", "agent": "ppo", "preset": "paper"}),
        num_envs=3, rollout_steps=case.minibatch, minibatches=3, epochs=2, backend="reference",
        learning_rate=0.01, clip=0.1, adam_eps=1e-3, target_kl=case.target_kl,
    )  # fmt: skip
    actor, value = (
        Perceptron((case.features, *case.hidden, n), case.activation, 1.0)
        for n in (case.actions.size, 1)
    )
    model = Model(
        types.SimpleNamespace(actions=case.actions), None, actor, value, case.critic, False
    )

    def normal(*shape, scale=1.0):
        return np.float32(scale * random.normal(size=shape))

    def fill(leaf):
        scale = leaf.shape[1] ** -0.5 if leaf.ndim == 3 else 0.2
        return normal(*leaf.shape, scale=scale) if leaf.ndim else np.ones((), leaf.dtype)

    weights = jax.tree.map(fill, jax.eval_shape(model.init, jax.random.key(0)))
    weights = weights._replace(critic_state=jax.tree.map(np.abs, weights.critic_state))
    optimizer = Optimizer(config, None)
    # With momentum, so that features which never occur still move. Feature 0 has none.
    state = jax.tree.map(
        lambda x: x**2 / 100, jax.tree.map(fill, jax.eval_shape(optimizer.init, weights.params))
    )
    state = state._replace(adam=state.adam._replace(count=np.int32(7)))
    for moment in (state.adam.mean, state.adam.variance):
        moment.actor[0]["kernel"][:, 0] = 0
    observations = normal(size, case.features) * (
        random.random((size, case.features)) < case.density
    )
    observations[:, : case.features // 10] = 0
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

    def samples_of(params):
        batch, allowed = Batch.of(jnp.asarray(observations)), masks if case.masked else None
        outputs = model.policy_outputs(params, batch, allowed)
        actions = case.actions.sample(params.distribution, outputs, noise[0])
        log_probs, _ = case.actions.log_prob_and_entropy(params.distribution, outputs, actions)
        values = value.apply(params.critic, batch)[..., 0].T
        draws = advantages[1] if isinstance(case.critic, LaplaceCritic) else None
        return Samples(
            actions, allowed, log_probs + noise[1], values + noise[2], advantages[0], draws,
            advantages[2] if case.apart else None,
        )  # fmt: skip

    def update(native, learning, samples):
        store = create_store(jnp.asarray(observations), size + 3, native=native)
        assert can_fuse(model, learning[0].params, store) == native
        rollout = Rollout(store, types.SimpleNamespace(idle=None, torso_inputs=None), None)
        trainer = Trainer(config, model, SigmoidSchedule(), optimizer, True)
        return trainer.optimise(jax.random.key(1), learning, rollout, samples)

    return jax.jit(update, static_argnums=0), (weights, state), jax.jit(samples_of)(weights.params)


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
    spoiled = samples._replace(advantages=samples.advantages.at[4, 0].set(np.nan))
    (weights, _), metrics = update(True, learning, spoiled)
    assert np.isnan([metrics["policy_loss"], metrics["value_loss"]]).all()
    assert np.isnan(weights.params.actor[-1]["bias"]).all()


def test_a_critic_that_trains_in_its_own_way_keeps_the_loop():
    class Doubled(Critic):
        def heads(self, network, params, batch):
            return 2 * super().heads(network, params, batch)

    class Counting(LaplaceCritic):
        def after_step(self, network, params, state, batch):
            return state

    network = Perceptron((3, 16, 1), "relu", 1.0)
    layers = jax.eval_shape(lambda: network.init(jax.random.key(0), 1))
    params = types.SimpleNamespace(actor=layers, critic=layers)
    store = jax.eval_shape(lambda: create_store(jnp.ones((1, 3)), 1, native=True))
    critics = Critic(), Doubled(), Counting(3, 1.0, 0.1, 0.5, True, False)
    verdicts = [
        can_fuse(Model(None, None, network, network, c, False), params, store) for c in critics
    ]
    assert verdicts == [True, False, False]
