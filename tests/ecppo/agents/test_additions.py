"""A user's extra loss, intrinsic reward and targets, on tasks whose answers are known."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import TINY, TINY_BATCH, Counter, EchoAction, assert_same_bits, flags, tiny

import ecppo
from ecppo.cli import main
from ecppo.study import local

KEY = jax.random.key(0)
SMALL = {"num_envs": 16, "rollout_steps": 16, "hidden": (32,), "progress": False}
RAW = {"normalize_observations": False, **SMALL}
TIMES = np.float32([[0], [1], [2]])

pytestmark = pytest.mark.filterwarnings("ignore:.*(no reward signal|φ sat)")


def first_update(env="CartPole-v1", **settings):
    agent = ecppo.make(env, **{"agent": "ensemble", **TINY} | settings)
    state, metrics = agent.update(agent.init(KEY))
    return state, jax.tree.map(float, metrics)


def assert_close(first, second):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-6), first, second)


class Regression(ecppo.ExtraLoss):
    """Counter's next observation is its observation plus 1."""

    def init(self, sizes, key):
        return {"slope": jnp.zeros(sizes.observation), "offset": 0.0}

    def loss(self, params, minibatch, outputs):
        predicted = minibatch.observations.dense() * params["slope"] + params["offset"]
        error = jnp.mean((predicted - minibatch.next_observations.dense()) ** 2)
        noise = jax.random.poisson(minibatch.key, 3.0)  # It accepts none but JAX's own keys.
        return error, {"slope": params["slope"][0], "offset": params["offset"], "noise": noise}


class Visits(ecppo.IntrinsicReward):
    """Pays the observation that a step led to, and counts the steps that it has seen."""

    def init(self, sizes, key):
        return {"steps": 0, "key": key}

    def update(self, state, trajectory, key):
        state = {"steps": state["steps"] + trajectory.rewards.size, "key": key}
        noise = jax.random.poisson(key, 3.0)
        return (
            state,
            trajectory.next_observations.dense()[..., 0],
            {"steps": state["steps"], "noise": noise},
        )


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"memory": "gru", "target_kl": 10.0}])
def test_an_extra_loss_can_rebuild_the_built_in_terms(settings):
    """From what it is shown alone: so it is shown the right rows, and its gradient arrives."""

    def built_in(minibatch, outputs):
        ratios = jnp.exp(outputs.log_probs - minibatch.log_probs)
        value_loss = 0.5 * jnp.mean((outputs.values - minibatch.returns) ** 2)
        seen = {"kl": jnp.mean(ratios - 1 - jnp.log(ratios)), "spent": minibatch.spent}
        return 0.5 * value_loss - 0.3 * outputs.entropies.mean(), seen | {"value": value_loss}

    expected, _ = first_update(entropy_weight=0.3, **settings)
    state, metrics = first_update(extra_loss=built_in, entropy_weight=0, value_weight=0, **settings)
    assert_close(state.weights, expected.weights)
    assert metrics["extra/kl"] == pytest.approx(metrics["approx_kl"], abs=1e-7)
    assert metrics["extra/value"] == pytest.approx(metrics["value_loss"], rel=1e-5)
    total = 0.5 * metrics["value_loss"] - 0.3 * metrics["entropy"]
    assert (metrics["extra_loss"], metrics["extra/spent"]) == (pytest.approx(total, abs=1e-6), 0)


@pytest.mark.slow
def test_an_extra_loss_trains_weights_of_its_own_which_no_policy_needs(tmp_path):
    settings = {"learning_rate": 0.02, "steps": 256 * 20, "out": tmp_path, **RAW}
    metrics = ecppo.train(Counter, extra_loss=Regression(), **settings).metrics
    np.testing.assert_allclose(
        [metrics[f"extra/{n}"][0, -1] for n in ("slope", "offset")], 1, atol=0.02
    )
    assert metrics["extra/noise"].mean() == pytest.approx(3, abs=0.3)
    assert ecppo.evaluate(ecppo.load(tmp_path), Counter, episodes=4).mean == 3
    with pytest.raises(ecppo.UsageError, match="extra_loss was a Python object"):
        ecppo.resume(tmp_path, steps=256 * 21, env=Counter)


@pytest.mark.slow
def test_an_extra_loss_clones_demonstrations_against_the_reward():
    """The reward is the action, and the demonstrations are in the environment's units."""
    shown = np.float32([[-1.0], [0.5], [-0.5]])

    def cloning(minibatch, outputs):
        return -30 * outputs.at(TIMES).log_prob(shown).mean()

    settings = {"normalize_observations": True, "steps": 256 * 30, **SMALL}
    policy = ecppo.train(EchoAction, agent="ppo", extra_loss=cloning, **settings).policy()
    np.testing.assert_allclose(policy.act(TIMES), shown, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{}, {"memory": "gru", "memory_size": 4}, {"backend": "reference"}]
)
def test_an_intrinsic_reward_is_learned_from_and_never_reported(settings):
    """Steps pay 1, and lead to 1, 2 and 3, the last of which is from before the reset."""
    settings = {"agent": "ppo", "gamma": 0.5, "steps": 256 * 30, **RAW, **settings}
    result = ecppo.train(Counter, intrinsic_reward=Visits, **settings)
    metrics, policy = result.metrics, result.policy()
    assert (metrics["episode_return"] == 3).all()
    assert metrics["intrinsic/steps"][0].tolist() == [256 * n for n in range(1, 31)]
    assert metrics["intrinsic_reward"].mean() == pytest.approx(2)
    assert policy.value([0.0]).mean == pytest.approx(2 + 3 / 2 + 4 / 4, rel=0.03)
    evaluation = ecppo.evaluate(policy, episodes=4)
    assert evaluation.mean == 3 and evaluation.value is None


@pytest.mark.slow
def test_an_intrinsic_reward_of_0_changes_nothing():
    nothing = {"intrinsic_reward": lambda trajectory: 0 * trajectory.rewards}
    assert_close(first_update(**nothing)[0].weights, first_update()[0].weights)


def variant(change):
    def targets(self, trajectory, values):
        return change(ecppo.Ppo.targets(self, trajectory, values), trajectory)

    return type("Variant", (ecppo.Ppo,), {"targets": targets})


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["native", "reference"])
def test_a_variants_weights_scale_each_samples_gradient(backend):
    def doubled(samples, trajectory):
        return samples._replace(value_weights=2 + 0 * trajectory.rewards)

    def muted(samples, trajectory):
        return samples._replace(policy_weights=trajectory.rewards < 0)

    settings = {"backend": backend, "adam_eps": 1.0, "learning_rate": 0.1}  # So that scale counts.
    expected = first_update(agent=variant(lambda samples, _: samples), value_weight=1, **settings)[
        0
    ]
    assert_close(first_update(agent=variant(doubled), **settings)[0].weights, expected.weights)
    params = first_update(agent=variant(muted), **settings)[0].weights.params
    assert not params.actor[-1]["bias"].any() and params.critic[-1]["bias"].all()


def with_init(kind, init, **methods):
    return type("Own", (kind,), {"init": lambda self, sizes, key: init, **methods})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"extra_loss": 3}, "must be a function, a subclass of ecppo.ExtraLoss"),
        ({"extra_loss": "penalty"}, "extra_loss 'penalty' is unknown.*module:name"),
        ({"extra_loss": Visits}, "must be a function, a subclass of ecppo.ExtraLoss"),
        ({"extra_loss": ecppo.ExtraLoss}, "must define loss"),
        ({"extra_loss": lambda m, o: o.log_probs}, r"must be a scalar, not of shape \[32\]"),
        ({"extra_loss": lambda m, o: None}, "must be a scalar, not a NoneType"),
        ({"extra_loss": lambda m, o: o.logits}, r"AttributeError at .*test_additions.py:\d+"),
        ({"extra_loss": lambda m, o: (0.0, {"a,b": 0})}, "cannot name a metric 'a,b'"),
        ({"extra_loss": lambda m, o: (0.0, {"all": o.values})}, "metric all must be a scalar"),
        ({"extra_loss": lambda m, o: o.at(TIMES), "memory": "gru"}, "cannot tell the memory"),
        ({"extra_loss": with_init(Regression, {"n": 1})}, r"params\['n'\] is int32"),
        (
            {"intrinsic_reward": lambda t: t.rewards.ravel()},
            r"shape \[16, 4\], not of shape \[64\]",
        ),
        ({"intrinsic_reward": with_init(Visits, {"steps": 0})}, r"\['key'\] is absent after init"),
        ({"intrinsic_reward": with_init(Visits, 0, update=lambda *_: 0)}, "must return"),
        ({"intrinsic_reward": Visits, "agent": "hill_climber:HillClimber"}, "no use for intrinsic"),
        ({"agent": "hill_climber:HillClimber", "optimism": 1}, "has no use for optimism"),
        ({"agent": variant(lambda s, t: s.advantages)}, "changed with _replace"),
        (
            {"agent": variant(lambda s, t: s._replace(advantages=t.rewards))},
            r"advantages of targets must have shape \[16, 4, 1\], not \[16, 4\]",
        ),
    ],
)
def test_a_faulty_addition_is_named_and_leaves_no_run(settings, message, tmp_path):
    with pytest.raises(ecppo.UsageError, match=message):
        ecppo.train(Counter, out=tmp_path, progress=False, **tiny(**{"agent": "ppo"} | settings))
    assert not (tmp_path / "run.json").exists()


BY_NAME = {
    "extra_loss": {"env": "CartPole-v1", "extra_loss": "extra_loss:Foresight"},
    "intrinsic_reward": {"env": "Catch-bsuite", "intrinsic_reward": "rnd:Rnd"},
    "curriculum": {"env": "MountainCar-v0", "curriculum": "curriculum:weakening"},
    "variant": {"env": "Catch-bsuite", "agent": "own_targets:FilteredPpo"},
    "agent": {"env": "CartPole-v1", "agent": "hill_climber:HillClimber"},
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", BY_NAME)
def test_each_example_resumes_evaluates_and_joins_a_study(kind, tmp_path, capsys, monkeypatch):
    settings = tiny(**{"agent": "ppo", "steps": 6 * TINY_BATCH} | BY_NAME[kind])
    env, (whole, broken, study) = settings.pop("env"), (tmp_path / n for n in "abc")
    assert main(["train", env, *flags(out=whole, **settings)]) == 0
    ecppo.train(env, out=broken, chunk_updates=2, callback=lambda _: True, **settings)
    assert main(["resume", str(broken)]) == 0
    assert_same_bits(whole, broken)
    capsys.readouterr()
    assert main(["eval", str(broken), "--episodes", "2", "--json"]) == 0
    assert np.isfinite(json.loads(capsys.readouterr().out)["mean"])

    monkeypatch.setattr(local, "run_in_workers", lambda *a: local.run_in_process(*a[:2]))
    agents = [settings.pop("agent")]
    assert ecppo.run_study({"envs": [env], "agents": agents, "seeds": 1, **settings}, study) == []
    [cell], run = ecppo.read_study(study), ecppo.resume(whole)
    np.testing.assert_allclose(cell.metrics["last_return"], run.metrics["last_return"], rtol=1e-4)
    assert main(["report", str(study)]) == 0


class Blinking(Counter):
    """Its observation is an image of bytes."""

    def reset(self, key, params):
        return jnp.full((4, 4), 200, jnp.uint8), jnp.int32(0)

    def step(self, key, time, action, params):
        image, _ = self.reset(key, params)
        return image, time, 0.0, False, False, {"final_observation": image}


@pytest.mark.slow
def test_the_outputs_at_next_observations_read_bytes_as_the_networks_do():
    def gap(minibatch, outputs):
        later = outputs.at(minibatch.next_observations).values
        return 0.0, {"gap": abs(later - outputs.values).max(), "size": abs(later).min()}

    agent = ecppo.make(Blinking, agent="ppo", network="cnn", extra_loss=gap, **TINY)
    _, metrics = agent.update(agent.init(jax.random.key(0)))
    assert metrics["extra/gap"] < 1e-3 * metrics["extra/size"]
