"""Never regenerate the folders in released/: they stand for what users have stored."""

import dataclasses
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import ecppo
from ecppo.agents.configuration import make_config
from ecppo.cli import main
from ecppo.migrations.files import migrate
from ecppo.migrations.studies import search_record
from ecppo.store.history import History
from ecppo.store.tables import read_metrics
from ecppo.training.stored import StoredRun

RELEASED = Path(__file__).parents[1] / "released"
RUNS = ["v1-ensemble", "v1-laplace", "v1-gymnasium", "v1-own-optimizer"]
RUNS += ["v2-optimistic", "v2-ensemble", "v2-laplace", "v2-gru", "v2-cnn", "v2-gymnasium"]
RUNS += ["v3-additions", "v3-gymnasium", "v4-ensemble", "v4-pqn", "v4-optimistic", "v4-paths"]
RUNS += ["v4-ppo", "v5-ensemble", "v5-sac", "v5-dqn"]
# They name modules of the tests.
NAME_CODE = ["v1-own-optimizer", "v2-gymnasium", "v3-additions", "v3-gymnasium"]
PAPER = json.loads((RELEASED / "v2-paper-preset.json").read_text())


def assert_acts_as_released(policy, name):
    expected = json.loads((RELEASED / f"{name}.json").read_text())
    observations = np.array(expected["observations"])
    actions, _ = policy.step(observations, policy.initial_memory())
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)
    np.testing.assert_allclose(policy.value(observations), expected["values"], 1e-5, 1e-4)


@pytest.mark.filterwarnings("ignore:.*may round differently")
@pytest.mark.parametrize("name", [name for name in RUNS if "optimistic" not in name])
@pytest.mark.slow
def test_runs_of_released_formats_open_and_resume(name, tmp_path):
    folder = shutil.copytree(RELEASED / name, tmp_path / name)
    expected = json.loads((RELEASED / f"{name}.json").read_text())
    assert_acts_as_released(ecppo.load(folder), name)
    before = (folder / "metrics.csv").read_text().replace("bonus_gate", "scout_share")
    result = ecppo.resume(folder, progress=False, trust=name in NAME_CODE)
    assert result.status == "finished" and (folder / "metrics.csv").read_text().startswith(before)
    np.testing.assert_allclose(result.metrics["value_loss"][0], expected["value_loss"], rtol=1e-3)
    assert np.isfinite(result.policy().familiarity(expected["observations"])).all()


@pytest.mark.filterwarnings("ignore:.*may round differently")
@pytest.mark.parametrize(
    ("name", "notice", "search"),
    [
        ("v2-optimistic", "began with the gate .* goes on with scouts", "the gate, then scouts"),
        ("v4-optimistic", "kept single steps .* goes on with whole paths", "scouts"),
    ],
)
@pytest.mark.slow
def test_a_run_that_began_with_an_earlier_search_goes_on(name, notice, search, tmp_path):
    folder = shutil.copytree(RELEASED / name, tmp_path / "run")
    assert_acts_as_released(ecppo.load(folder), name)
    done = json.loads((folder / "run.json").read_text())["updates_done"]
    with pytest.warns(UserWarning, match=notice):
        result = ecppo.resume(folder, progress=False)
    expected = json.loads((RELEASED / f"{name}.json").read_text())["value_loss"]
    # The new search has changed no action yet, so the critic's next update is still the same.
    losses = result.metrics["value_loss"][0]
    np.testing.assert_allclose(losses[: done + 1], expected[: done + 1], rtol=1e-3)
    assert result.status == "finished" and np.isfinite(result.metrics["imitation"][0, done:]).all()
    assert search_record(result.config, result.metrics) == {"search": search}


@pytest.mark.slow
def test_reading_a_released_run_changes_no_file(tmp_path):
    folder = shutil.copytree(RELEASED / "v1-ensemble", tmp_path / "run")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert main(["eval", str(folder), "--episodes", "2"]) == 0
    assert main(["plot", str(folder), "--out", str(tmp_path / "curves.png")]) == 0
    assert main(["export", str(folder), "--out", str(tmp_path / "policy.npz")]) == 0
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_keeps_every_setting(name):
    stored = json.loads((RELEASED / name / "run.json").read_text())["config"]
    config = json.loads(json.dumps(dataclasses.asdict(StoredRun(RELEASED / name, {}).config)))
    assert len(kept := config.keys() & stored.keys()) > 40 or kept == stored.keys()
    assert {name: config[name] for name in kept} == {name: stored[name] for name in kept}
    assert config["scale_actions"] == config["one_hot_parts"] == (not name.startswith("v1"))


def test_a_released_policy_file_and_best_policy_open():
    expected = json.loads((RELEASED / "v2-optimistic.json").read_text())
    best = ecppo.load(RELEASED / "v2-optimistic", best=True)
    for policy in (ecppo.load(RELEASED / "policy-v1.npz"), best):
        observations = np.array(expected["observations"])
        np.testing.assert_allclose(policy.act(observations), expected["actions"], atol=1e-5)
        np.testing.assert_allclose(policy.value(observations), expected["values"], rtol=1e-4)


@pytest.mark.parametrize("name", ["ensemble", "gru"])
def test_the_policy_files_of_0_2_open(name):
    assert_acts_as_released(ecppo.load(RELEASED / f"policy-v1-{name}.npz"), f"v2-{name}")


def test_familiarity_is_stored_from_0_3_on():
    expected = json.loads((RELEASED / "v3-additions.json").read_text())
    policy, run = (ecppo.load(RELEASED / name) for name in ("policy-v2.npz", "v3-additions"))
    for each in (policy, run):
        assert_acts_as_released(each, "v3-additions")
    familiarity = policy.familiarity(expected["observations"])
    np.testing.assert_allclose(familiarity, expected["familiarity"], atol=0.01)
    # A run holds the late states themselves, to which today's familiarity is fitted.
    late = StoredRun(RELEASED / "v3-additions", {}).read_checkpoint()
    met = late["state/late_states/observations"][0, : late["state/late_states/filled"][0]]
    assert run.familiarity(met).mean() == pytest.approx(0.5, abs=0.1)
    assert run.familiarity(met[0] + 100) == 0
    for name in ("v2-ensemble", "policy-v1-ensemble.npz"):
        with pytest.raises(ecppo.UsageError, match="Train it a little more"):
            ecppo.load(RELEASED / name).familiarity([0.0, 0.0, 0.0])


def test_a_policy_file_of_format_3_opens():
    assert_acts_as_released(ecppo.load(RELEASED / "policy-v3.npz"), "v4-pqn")
    policy = ecppo.load(RELEASED / "policy-v3-ensemble.npz")
    assert_acts_as_released(policy, "policy-v3-ensemble")
    expected = json.loads((RELEASED / "policy-v3-ensemble.json").read_text())
    familiarity = policy.familiarity(expected["observations"])
    np.testing.assert_allclose(familiarity, expected["familiarity"], atol=0.01)


@pytest.mark.parametrize("agent", ["ensemble", "sac", "dqn", "log"])
def test_a_policy_file_of_format_4_opens(agent):
    policy = ecppo.load(RELEASED / f"policy-v4-{agent}.npz")
    assert_acts_as_released(policy, f"v5-{agent}")
    expected = json.loads((RELEASED / f"v5-{agent}.json").read_text())
    familiarity = policy.familiarity(expected["observations"])
    np.testing.assert_allclose(familiarity, expected["familiarity"], atol=0.01)


def test_a_log_file_of_format_1_opens():
    log = ecppo.Log.load(RELEASED / "log-v1.npz")
    expected = json.loads((RELEASED / "log-v1.json").read_text())
    assert log.returns.tolist() == expected["returns"] and log.action_space.high == 2
    assert log.to_frame().iloc[-1].astype(float).to_dict() == expected["last_row"]


def test_a_released_policy_keeps_its_tables_names():
    expected = json.loads((RELEASED / "policy-v4-table.json").read_text())
    chosen = ecppo.load(RELEASED / "policy-v4-table.npz").act_on_columns(expected["columns"])
    assert list(chosen["action"]) == expected["actions"]


@pytest.mark.filterwarnings("ignore:.*may round differently")
@pytest.mark.slow
def test_a_released_run_resumes_on_its_log(tmp_path):
    folder = shutil.copytree(RELEASED / "v5-log", tmp_path / "run")
    assert_acts_as_released(ecppo.load(folder), "v5-log")
    result = ecppo.resume(folder, data=RELEASED / "log-v1.npz", progress=False)
    expected = json.loads((RELEASED / "v5-log.json").read_text())
    np.testing.assert_allclose(result.metrics["value_loss"][0], expected["value_loss"], rtol=1e-3)


def test_an_export_with_values_is_that_of_0_3(tmp_path):
    ecppo.load(RELEASED / "policy-v3-ensemble.npz").save(tmp_path / "new.onnx", with_value=True)
    seen = np.float32(
        json.loads((RELEASED / "policy-v3-ensemble.json").read_text())["observations"]
    )
    old, new = (
        onnxruntime.InferenceSession(path).run(None, {"observation": seen.reshape(len(seen), -1)})
        for path in (RELEASED / "policy-v3-ensemble.onnx", tmp_path / "new.onnx")
    )
    for released, today in zip(old, new, strict=True):
        np.testing.assert_allclose(today, released, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("spells_out", [True, False])
def test_the_settings_of_0_2_give_its_numbers(spells_out):
    stored = dataclasses.asdict(StoredRun(RELEASED / "v2-ensemble", {}).config)
    if not spells_out:
        usual = dataclasses.asdict(make_config({"env": stored["env"]}))
        stored = {k: v for k, v in stored.items() if v != usual[k] or k == "env"}
    expected = json.loads((RELEASED / "v2-ensemble.json").read_text())["value_loss"]
    losses = ecppo.train(progress=False, **stored).metrics["value_loss"][0]
    np.testing.assert_allclose(losses, expected, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["learner-v1", "learner-v2", "learner-v3", "learner-v3-dqn"])
def test_a_released_learner_goes_on_in_the_middle_of_its_rollout(name):
    learner, copies = ecppo.Learner.load(RELEASED / f"{name}.npz"), np.arange(4)
    phases = np.arange(12).reshape(4, 3)
    for time in range(20, 32):
        actions = learner.act(np.sin(time + phases))
        learner.observe(actions, copies == time % 7, copies < 0, np.sin(time + 1 + phases))
    expected = json.loads((RELEASED / f"{name}.json").read_text())
    np.testing.assert_allclose(learner.metrics["value_loss"], expected["value_loss"], rtol=1e-3)


@pytest.mark.slow
def test_a_released_learner_with_masks_and_no_budget_goes_on():
    learner, copies = ecppo.Learner.load(RELEASED / "learner-v2-masks.npz"), np.arange(4)
    phases = np.arange(12).reshape(4, 3)
    expected = json.loads((RELEASED / "learner-v2-masks.json").read_text())
    np.testing.assert_allclose(learner.metrics["value_loss"], expected["value_loss"][:2], rtol=1e-6)
    for time in range(20, 25):
        learner.observe(np.ones(4), copies == time % 7, copies < 0, np.sin(time + 1 + phases))
        learner.act(np.sin(time + 1 + phases), mask=(time + 1 + phases) % 3 > 0)
    assert len(learner.metrics["value_loss"]) == 3 and learner._loop.endless


def test_an_export_has_the_tensors_and_actions_of_the_released_one(tmp_path):
    ecppo.load(RELEASED / "v2-ensemble").save(tmp_path / "policy.onnx")
    inputs = {"observation": np.random.default_rng(0).normal(size=(20, 3)).astype("f4")}
    old, new = map(
        onnxruntime.InferenceSession,
        (RELEASED / "policy-v1-ensemble.onnx", tmp_path / "policy.onnx"),
    )
    assert list(map(str, new.get_outputs())) == list(map(str, old.get_outputs()))
    np.testing.assert_allclose(new.run(None, inputs), old.run(None, inputs), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("case", PAPER)
def test_the_paper_preset_gives_the_released_numbers(case):
    """Of two updates. Other processors round differently, and later updates amplify that."""
    env, agent = case.split()
    settings = {"preset": "paper", "chunk_updates": 2, "progress": False}
    metrics = ecppo.train(env, agent=agent, callback=lambda _: True, **settings).metrics
    assert list(metrics) == list(PAPER[case])
    for name, (first, second) in PAPER[case].items():
        assert metrics[name][0, 0] == pytest.approx(first, rel=2e-3, abs=1e-4), name
        assert metrics[name][0, 1] == pytest.approx(second, rel=5e-2, abs=2e-3), name


def test_a_metric_that_a_run_predates_is_empty_and_one_that_it_dropped_is_kept():
    run = StoredRun(RELEASED / "v1-ensemble", {})
    history = History.restored(run.config, run.read_checkpoint(), ["new_loss", "episodes"])
    assert np.isnan(history.metrics["new_loss"]).all() and not history.failures
    assert np.isfinite(history.metrics["entropy"]).all()
    assert list(read_metrics(run.folder, run.config)) == list(history.metrics)[:-1]


def test_a_checkpoint_that_numpy_2_0_wrote(tmp_path):
    """Its savez had no argument allow_pickle, and stored it as an array."""
    folder = shutil.copytree(RELEASED / "v1-ensemble", tmp_path / "run")
    with (
        zipfile.ZipFile(folder / "checkpoint.npz", "a") as archive,
        archive.open("allow_pickle.npy", "w") as member,
    ):
        np.save(member, False)
    stored = StoredRun(RELEASED / "v1-ensemble", {}).result().metrics["entropy"]
    np.testing.assert_array_equal(StoredRun(folder, {}).result().metrics["entropy"], stored)


def test_edited_seeds_are_noticed_in_format_1(tmp_path):
    folder = shutil.copytree(RELEASED / "v1-ensemble", tmp_path / "run")
    record = json.loads((folder / "run.json").read_text())
    record["config"]["seeds"] = 3
    (folder / "run.json").write_text(json.dumps(record))
    with pytest.raises(ecppo.UsageError, match="trained with seeds 1, not 3"):
        ecppo.resume(folder)


def test_migrations_run_in_order_from_the_stored_version():
    steps = {1: lambda done: [*done, "1 to 2"], 2: lambda done: [*done, "2 to 3"]}
    after = [migrate([], version, 3, steps, RELEASED) for version in (1, 2, 3)]
    assert after == [["1 to 2", "2 to 3"], ["2 to 3"], []]
    for version in (0, 4, "1", None):
        with pytest.raises(ecppo.UsageError, match="reads up to 3"):
            migrate([], version, 3, steps, RELEASED)
