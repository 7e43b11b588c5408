"""The files in released/ are from 0.1.0, and those in its folders from the release so named."""

import csv
import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

import ebo_tabular
import ebo_theory
from ebo_tabular.cli import main

RELEASED = Path(__file__).parent / "released"


def assert_holds(found, released):
    """Every released field is there with its value, to the rounding of float32 chains."""
    if isinstance(released, dict):
        for name, value in released.items():
            if name != "format_version":
                assert_holds(found[name], value)
    elif isinstance(released, list):
        for pair in zip(found, released, strict=True):
            assert_holds(*pair)
    else:
        assert type(found) is type(released)
        is_float = isinstance(released, float)
        assert found == (pytest.approx(released, rel=2e-3, abs=1e-9) if is_float else released)


def cells(path):
    def parse(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    with path.open(newline="") as file:
        return [[parse(cell) for cell in row[:-1]] for row in csv.reader(file)]


def test_fit_writes_the_released_files(tmp_path):
    command = ["fit", str(RELEASED / "log.csv"), "--gamma", "0.9", "--sampler", "ebo"]
    assert main([*command, "--out", str(tmp_path)]) == 0
    folders = tmp_path, RELEASED
    assert_holds(*(json.loads((folder / "fit.json").read_text()) for folder in folders))
    assert_holds(*(cells(folder / "fit.csv") for folder in folders))


def test_the_new_default_gives_every_released_field_and_takes_the_old_defaults_flags(capsys):
    flags = ["--chains", "2", "--thin", "3", "--warmup", "9", "--leapfrog-steps", "2", "--plain"]
    flags += ["--untried-range", "0", "100"]
    assert main(["fit", str(RELEASED / "log.csv"), "--gamma", "0.9", "--json", *flags]) == 0
    out, err = capsys.readouterr()
    found, released = json.loads(out), json.loads((RELEASED / "fit.json").read_text())
    assert found["sampler"] == "bounded"
    assert "ignores thin and warmup" in err
    assert found["diagnostics"].keys() == released["diagnostics"].keys()
    for name, value in released.items():
        assert np.shape(found[name]) == np.shape(value)
        assert np.asarray(found[name]).dtype.kind == np.asarray(value).dtype.kind


def test_the_sampler_posterior_writes_the_files_of_the_default_of_0_2(tmp_path):
    log, policy, released = RELEASED / "log.csv", RELEASED / "0.2/policy.csv", RELEASED / "0.2"
    command = ["fit", str(log), "--gamma", "0.9", "--policy", str(policy), "--sampler", "posterior"]
    assert main([*command, "--out", str(tmp_path)]) == 0
    folders = tmp_path, released
    assert_holds(*(json.loads((folder / "fit.json").read_text()) for folder in folders))
    for name in ("fit.csv", "value.csv"):
        assert_holds(*(cells(folder / name) for folder in folders))


def fields(record, path=""):
    """The path of every field of a JSON value."""
    if isinstance(record, list):
        return set().union(*(fields(item, f"{path}[]") for item in record)) | {path}
    if isinstance(record, dict):
        return set().union(*(fields(item, f"{path}.{name}") for name, item in record.items()))
    return {path}


FIT = ["fit", str(RELEASED / "log.csv"), "--gamma", "0.9", "--samples", "100"]
FIT += ["--policy", str(RELEASED / "0.2/policy.csv")]
LEARN = ["learn", "river-swim", "--episodes", "3", "--seeds", "2", "--agents", "frozen"]


@pytest.mark.parametrize(
    ("folder", "command"),
    [("0.3", FIT), ("0.3/features", [*FIT, "--features"]), ("0.3/learn", LEARN)],
)
def test_every_field_of_0_3_is_still_written(folder, command, tmp_path):
    assert main([*command, "--out", str(tmp_path)]) == 0
    (record,) = (RELEASED / folder).glob("*.json")
    found, released = (json.loads(path.read_text()) for path in (tmp_path / record.name, record))
    assert fields(released) <= fields(found)
    for table in (RELEASED / folder).glob("*.csv"):
        found, released = cells(tmp_path / table.name), cells(table)
        assert found[0] == released[0]
        assert [row[:2] for row in found] == [row[:2] for row in released]


@pytest.mark.parametrize("name", ["mdp.json", "mdp.npz"])
def test_sample_reads_the_released_mdp_and_prints_the_released_json(name, capsys):
    assert main(["sample", str(RELEASED / name), "--sampler", "ebo", "--sigma", "1", "--json"]) == 0
    released = json.loads((RELEASED / "sample.json").read_text())
    assert_holds(json.loads(capsys.readouterr().out), released)
    np.testing.assert_array_equal(ebo_theory.load_mdp(RELEASED / name).policy, [[0, 1], [0.5, 0.5]])


@pytest.mark.slow
def test_the_experiment_writes_the_released_table(tmp_path):
    options = ["--mdps", "1", "--scales", "2", "--samplers", "ebo"]
    assert main(["experiment", *options, "--out", str(tmp_path)]) == 0
    assert_holds(cells(tmp_path / "gaps.csv"), cells(RELEASED / "gaps.csv"))


def test_each_package_reports_its_own_version():
    assert ebo_tabular.__version__ == version("ebo-tabular")
    assert ebo_theory.__version__ == version("ebo-theory")
