"""The paper's sweep on two MDPs, through the command that users run."""

import csv

import numpy as np
import pytest

from ebo_tabular.cli import main

pytestmark = pytest.mark.slow

# gap/σ, four of its standard errors in this short sweep, and variance/σ².
EXPECTED = {
    "ebo": (10.476, 0.07, 1.08),
    "double-ebo": (0.085, 0.09, 1.18),
    "hmc": (10.47, 0.08, 2.3),
    "double-hmc": (0.092, 0.14, 4.0),
    "metropolis": (10.475, 0.08, 2.35),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiment")
    options = ["--mdps", "2", "--scales", "3", "--samples", "2000"]
    assert main(["experiment", *options, "--out", str(folder)]) == 0
    return folder


@pytest.mark.parametrize("sampler", EXPECTED)
def test_gaps_and_variances(folder, sampler):
    with (folder / "gaps.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["sampler"] == sampler]
    noisy = [row for row in rows if float(row["sigma"]) > 0]
    assert (len(rows), len(noisy)) == (6, 4)
    sigma, gap, variance, r_hat = (
        np.array([float(row[name]) for row in noisy])
        for name in ("sigma", "gap", "variance", "r_hat")
    )
    expected_gap, error, expected_variance = EXPECTED[sampler]
    assert np.mean(gap / sigma) == pytest.approx(expected_gap, abs=error)
    assert np.mean(variance / sigma**2) == pytest.approx(expected_variance, rel=0.06)
    assert r_hat.max() < 1.05
    assert all(abs(float(row["gap"])) < 1e-9 for row in rows if row not in noisy)
    if sampler == "hmc":
        assert np.mean([float(row["acceptance"]) for row in noisy]) == pytest.approx(0.9, abs=0.04)


def test_the_plot_is_written_and_nothing_is_overwritten(folder, capsys):
    before = (folder / "gaps.png").read_bytes()
    assert before.startswith(b"\x89PNG")
    assert main(["experiment", "--out", str(folder)]) == 2
    assert "already exists" in capsys.readouterr().err
    assert (folder / "gaps.png").read_bytes() == before
