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
        return [[parse(cell) for cell in row] for row in csv.reader(file)]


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
    [
        *((folder, FIT) for folder in (".", "0.2", "0.3")),
        ("0.3/features", [*FIT, "--features"]),
        ("0.3/learn", LEARN),
    ],
)
def test_every_released_field_is_still_written_except_those_of_fits_chains(
    folder, command, tmp_path
):
    assert main([*command, "--out", str(tmp_path)]) == 0
    name = f"{command[0]}.json"
    found, released = (json.loads((x / name).read_text()) for x in (tmp_path, RELEASED / folder))
    assert released.keys() - found.keys() <= {"sampler", "diagnostics"}
    assert fields({name: x for name, x in released.items() if name in found}) <= fields(found)
    for table in tmp_path.glob("*.csv"):
        if folder != "." or table.name == "fit.csv":
            found, released = cells(table), cells(RELEASED / folder / table.name)
            assert found[0] == released[0]
            assert [row[:2] for row in found] == [row[:2] for row in released]


def test_fit_writes_version_2(tmp_path):
    assert main([*FIT, "--out", str(tmp_path)]) == 0
    found, stored = (
        json.loads((x / "fit.json").read_text()) for x in (tmp_path, RELEASED / "fit-2")
    )
    assert fields(found) == fields(stored)
    for name in "format_version", "states", "visits", "available", "mean", "policy":
        assert_holds(found[name], stored[name])


def test_learn_writes_the_files_of_0_3(tmp_path):
    assert main([*LEARN, "--out", str(tmp_path)]) == 0
    assert_holds(cells(tmp_path / "episodes.csv"), cells(RELEASED / "0.3/learn/episodes.csv"))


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
