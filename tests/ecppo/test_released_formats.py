"""Never regenerate the folders in released/: they stand for what users have stored."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ecppo
from ecppo.cli import main

RELEASED = Path(__file__).parent / "released"


@pytest.mark.filterwarnings("ignore:.*may round differently")
@pytest.mark.parametrize("name", ["v1-ensemble", "v1-laplace", "v1-gymnasium"])
def test_runs_of_released_formats_open_and_resume(name, tmp_path):
    folder = shutil.copytree(RELEASED / name, tmp_path / name)
    expected = json.loads((RELEASED / f"{name}.json").read_text())
    policy, observations = ecppo.load(folder), np.array(expected["observations"])
    np.testing.assert_allclose(policy.act(observations), expected["actions"], atol=1e-5)
    np.testing.assert_allclose(policy.value(observations), expected["values"], atol=1e-4)
    before = (folder / "metrics.csv").read_text()
    result = ecppo.resume(folder, progress=False)
    assert result.status == "finished" and (folder / "metrics.csv").read_text().startswith(before)
    np.testing.assert_allclose(result.metrics["value_loss"][0], expected["value_loss"], rtol=1e-3)


def test_a_study_of_a_released_format_is_reported_and_extended(tmp_path):
    folder = shutil.copytree(RELEASED / "v1-study", tmp_path / "study")
    cell = folder / "curves" / "Catch-bsuite" / "ppo.npz"
    with np.load(cell) as stored:
        before = stored["last_return"]
    assert main(["report", str(folder)]) == 0
    (row,) = csv.DictReader((folder / "summary.csv").read_text().splitlines())
    assert float(row["curve_mean"]) == pytest.approx(np.trapezoid(before).mean() / 5, rel=1e-3)

    plan = str(RELEASED / "v1-study.toml")
    assert main(["study", plan, "--seeds", "3", "--out", str(folder)]) == 0
    with np.load(cell) as stored:
        assert len(stored["last_return"]) == 3 and (stored["last_return"][:2] == before).all()
