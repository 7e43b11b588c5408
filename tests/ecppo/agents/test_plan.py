"""What a run says that it computes natively, against the program that is traced."""

import functools
import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
import pytest
from probes import TINY, TINY_BATCH, Counter

import ecppo
from ecppo.agents.ppo.agent import ValueLoss
from ecppo.agents.pqn.agent import QLoss
from ecppo.critics.laplace import LaplaceCritic
from ecppo.learning.kernel_losses import Q_KERNEL, kernel_of

KEY = jax.random.key(0)
OPS = {"objective", "network", "acting", "adam", "update", "shuffle", "random"}
# The update kernel holds the objective and Adam. Acting needs the forward pass in any case.
HANDLERS = {
    "objective": {"ecppo_clipped_objective", "ecppo_update"},
    "network": {"ecppo_mlp_forward"},
    "acting": {"ecppo_act"},
    "adam": {"ecppo_adam", "ecppo_update"},
    "update": {"ecppo_update"},
    "shuffle": {"ecppo_argsort_keys"},
    "random": {"ecppo_threefry"},
}


class Doubled(ecppo.Critic):
    def heads(self, network, params, batch):
        return 2 * super().heads(network, params, batch)


class Three(ecppo.Critic):
    def init(self, network, key):
        return network.init(key, 3), ()


class Halved(ecppo.Critic):
    def init(self, network, key):
        return jax.tree.map(jnp.bfloat16, network.init(key, 1)), ()


class Frozen(LaplaceCritic):
    def after_step(self, network, params, state, batch):
        return state


class Linearised(ecppo.Critic):
    def draws(self, network, params, state, batch):
        values, change = jax.jvp(lambda p: network.apply(p, batch)[..., 0], [params], [params])
        return jnp.concatenate([values - change, values + change])


class Variant(ecppo.Ppo):
    pass


def stock(name):
    return pytest.param({"agent": name}, "", "", id=name)


CASES = [
    *map(stock, ("ppo", "ensemble", "laplace", "optimistic", "pqn")),
    ({"target_kl": 0.01, "preset": "paper"}, "", ""),
    (
        {"intrinsic_reward": lambda trajectory: trajectory.next_observations.dense()[..., 0]},
        "acting",
        "a part of your own",
    ),
    (
        {"extra_loss": lambda minibatch, outputs: outputs.values.mean()},
        "acting update",
        "extra loss",
    ),
    ({"hidden": (), "layer_norm": True}, "", ""),
    ({"optimizer": optax.sgd}, "adam update random", "Adam only"),
    ({"critic": Doubled}, "update random", "its own heads"),
    ({"critic": Frozen(3, 1.0, 0.1, 0.5, True, False)}, "update random", "after_step"),
    ({"critic": Linearised}, "network acting adam update shuffle random", "jax.jvp"),
    ({"critic": Linearised, "memory": "gru"}, "network acting adam update shuffle random", "jvp"),
    ({"env": "Pendulum-v1"}, "", ""),
    ({"agent": "pqn", "critic": "ensemble"}, "acting", "one network only"),
    ({"critic": Three}, "random", "the critic is not built in"),
    ({"agent": Variant}, "acting random", "the agent is not built in"),
    ({"env": Counter}, "random", "the env is not built in"),
    ({"schedule": lambda u: 1 / (1 + u)}, "objective update random", "sigmoid φ only"),
    ({"memory": "gru"}, "acting", "a torso"),
    ({"env": "Catch-bsuite", "network": "cnn"}, "acting", "a torso"),
    ({"memory": "gru", "optimizer": optax.sgd}, "acting adam update random", "Adam only"),
    ({"network": nn.Dense}, "network acting adam update shuffle random", "built-in networks"),
    ({"backend": "reference"}, " ".join(sorted(OPS)), "was requested"),
]


def make(**settings):
    return ecppo.make(**{"env": "CartPole-v1", "agent": "ppo", **TINY} | settings)


def handlers_in(agent):
    lowered = jax.jit(agent.update).lower(jax.eval_shape(agent.init, KEY))
    return set(re.findall(r"custom_call @(ecppo_\w+)", lowered.as_text()))


@pytest.mark.parametrize(("settings", "plain", "reason"), CASES)
def test_the_plan_is_what_the_program_calls(settings, plain, reason):
    agent = make(**settings)
    report, called = agent._agent.plan.report(), handlers_in(agent)
    native = {op for op in OPS if report[op] == "native"}
    assert native == OPS - set(plain.split())
    assert native == {op for op in OPS if HANDLERS[op] & called}
    # Novelty and imitation train beside the update kernel.
    by_parts = "update" not in native or settings.get("agent") == "optimistic"
    assert ("ecppo_mlp_backward" in called) == ("network" in native and by_parts)
    has_torso = "network" in native and ("memory" in settings or "network" in settings)
    assert ("ecppo_torso_forward" in called) == has_torso
    assert ("ecppo_torso_backward" in called) == (has_torso and "update" not in native)
    assert not plain or any(reason in report[f"{op}_reason"] for op in plain.split())


def test_what_only_a_users_part_reads_costs_the_others_nothing():
    def writes(agent):
        return (
            jax.jit(agent.update)
            .lower(jax.eval_shape(agent.init, KEY))
            .as_text()
            .count("@ecppo_rows_create")
        )

    reading = make(intrinsic_reward=lambda trajectory: trajectory.next_observations.dense()[..., 0])
    assert (writes(make()), writes(reading)) == (1, 2)


@pytest.mark.parametrize(
    ("settings", "op", "reason"),
    [
        ({"env": "Pong-misc", "num_envs": 2**14, "rollout_steps": 64}, "network", "2^30"),
        ({"critic": Halved, "backend": "auto"}, "update", "float32 only"),
    ],
)
def test_what_the_kernel_cannot_hold_takes_plain_jax(settings, op, reason, monkeypatch):
    monkeypatch.setattr("ecppo.agents.checks.trace_critic", lambda *_: None)
    assert reason in make(steps=2**20, **settings)._agent.plan.report()[f"{op}_reason"]


def test_a_loss_that_is_overridden_declares_no_kernel():
    class Doubled(QLoss):
        def __call__(self, outputs, minibatch):
            return jax.tree.map(lambda x: 2 * x, super().__call__(outputs, minibatch))

    assert kernel_of(QLoss()) is Q_KERNEL and kernel_of(Doubled()) is None


@pytest.mark.slow
def test_a_term_that_is_added_to_a_loss_takes_effect(monkeypatch):
    usual = ValueLoss.__call__

    @functools.wraps(usual)
    def pulled_up(self, outputs, minibatch):
        loss, metrics = usual(self, outputs, minibatch)
        return loss - 1e3 * outputs.mean(), metrics

    def value_after_an_update():
        agent = make(scale_values=False, learning_rate=0.05, gamma=0.0, recipe="none")
        policy = agent.policy(agent.update(agent.init(KEY))[0])
        return agent._agent.plan.report(), policy._weights.params.critic[-1]["bias"].item()

    monkeypatch.setattr(ValueLoss, "__call__", pulled_up)
    report, bias = value_after_an_update()
    assert (report["update"], report["network"]) == ("reference", "native")
    assert "the critic loss declares no kernel" in report["update_reason"]
    assert bias == pytest.approx(4 * 0.05, rel=1e-3)  # Four steps of Adam on a constant gradient.


def test_asking_for_native_warns_of_what_is_not(recwarn):
    make(backend="native", env=Counter)
    assert not recwarn
    with pytest.warns(UserWarning, match="computes the network and the update: .*built-in network"):
        make(backend="native", network=nn.Dense)


@pytest.mark.slow
def test_a_run_records_its_plan_and_warns_each_time(tmp_path):
    settings = {
        "backend": "native",
        "optimizer": "optax:sgd",
        "steps": TINY_BATCH,
        "progress": False,
    }
    for out in (None, tmp_path):  # The second finds its program compiled.
        with pytest.warns(UserWarning, match="plain JAX computes the update"):
            result = ecppo.train("CartPole-v1", out=out, **TINY | settings)
    assert {op for op in OPS if result.backend[op] != "native"} == {"adam", "update", "random"}
    assert ecppo.resume(tmp_path).backend == result.backend
