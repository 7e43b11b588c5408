"""`fit` and `sample` from files to results. The MDPs are 2 × 2, to share compiled programs."""

import csv
import json

import numpy as np
import pytest

from ebo_tabular import fit, read_transitions
from ebo_tabular.cli import main
from ebo_tabular.figures import fit_figure
from ebo_theory import MDP, optimal_q, save_mdp

HEADER = "state,action,reward,next_state,done\n"
# V(b) = 4 and Q(a, x) = 1 + 0.5·4 = 3. The pair (b, y) is never visited.
ROWS = "a,x,0,b,0\na,x,2,b,0\na,y,1,,1\nb,x,3,b,1\nb,x,5,b,1\n"
AWKWARD = ROWS.replace("a,", "=1+1,").replace("x,", "[bold]$\\frac$,").replace("y,", "\x1b[2J,")


@pytest.fixture
def log_path(tmp_path):
    def write(rows):
        path = tmp_path / "log.csv"
        path.write_text(HEADER + rows)
        return path

    return write


def test_fit_writes_agreeing_files_and_keeps_labels_text(log_path, tmp_path, capsys):
    out = tmp_path / "results"
    command = ["fit", str(log_path(AWKWARD)), "--gamma", "0.5"]
    assert main([*command, "--out", str(out)]) == 0
    table = capsys.readouterr().out
    assert all(text in table for text in ("[bold]$\\frac$", "\\x1b[2J", "never*"))
    assert "\x1b" not in table

    assert main([*command, "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record == json.loads((out / "fit.json").read_text())
    assert (record["format_version"], record["states"]) == (2, ["=1+1", "b"])
    assert record["unvisited"] == [[False, False], [True, False]]
    with (out / "fit.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert rows[0]["state"] == "'=1+1"
    upper = [np.inf if end is None else end for end in np.ravel(record["upper"])]
    assert [float(row["upper"]) for row in rows] == upper
    assert np.isinf(upper).sum() == 2
    assert (out / "fit.png").read_bytes().startswith(b"\x89PNG")

    assert main([*command, "--out", str(out)]) == 2
    assert "already exists" in capsys.readouterr().err


def test_the_plot_shows_the_fit(log_path):
    result = fit(read_transitions(log_path(ROWS)), 0.5, untried_range=(0, 9))
    values, chances = fit_figure(result).axes
    drawn = [segment[:, 0] for lines in values.collections for segment in lines.get_segments()]
    np.testing.assert_allclose(drawn, np.c_[result.lower.ravel(), result.upper.ravel()])
    assert [bar.get_width() for bar in chances.patches] == result.probability_best.ravel().tolist()


def test_the_plot_draws_an_infinite_end_as_an_arrow(log_path):
    result = fit(log_path(ROWS), 0.5)
    lines = fit_figure(result).axes[0].lines
    for marker, ends in ("<", result.lower), (">", result.upper):
        assert (
            sum(len(x.get_xdata()) for x in lines if x.get_marker() == marker)
            == np.isinf(ends).sum()
            > 0
        )


def test_sample_prints_json_and_warns_on_stderr(tmp_path, capsys):
    mdp = MDP([[[1, 0], [0, 1]], [[0, 1], [1, 0]]], [[0, 9], [5, 0]], 0.99)
    save_mdp(mdp, tmp_path / "mdp.json")
    command = ["sample", str(tmp_path / "mdp.json"), "--sampler", "ebo", "--sigma", "0.1"]
    assert main([*command, "--json"]) == 0
    out, err = capsys.readouterr()
    record = json.loads(out)
    np.testing.assert_allclose(record["mean"], optimal_q(mdp), atol=0.1)
    assert record["policy"] == [[0, 1], [1, 0]]
    # The greedy actions never change, so each Q-value's noise is that of a linear recursion.
    np.testing.assert_allclose(record["std"], 0.1 / np.sqrt(1 - 0.99**2), rtol=0.1)
    assert record["gap"] == pytest.approx(0, abs=0.1)
    assert record["diagnostics"]["mixed"]
    assert err == ""

    assert main([*command, "--thin", "1"]) == 0
    out, err = capsys.readouterr()
    assert "Value gap" in out
    assert "warning: ebo has not mixed" in err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv --gamma 0.9", "cannot read absent.csv"),
        ("fit absent.csv --gamma 1.5", "gamma is 1.5"),
        ("fit absent.csv --gamma 0.9 --features --only-logged", "not for features"),
        ("fit absent.csv --gamma nan", "gamma is nan"),
        ("fit absent.csv --gamma 0.9 --level 95", "level is 95"),
        ("fit absent.csv --gamma 0.9 --prior-std 0", "prior_std is 0"),
        ("fit absent.csv --gamma 0.9 --samples 3", "samples is 3"),
        (
            "sample gymnasium:FrozenLake-v1 --gamma 0.9 --sigma 1 --sampler ebo --warmup 5",
            "warmup applies to",
        ),
        ("learn deep-sea:0", "size from 2 to 44"),
        ("learn deepsea:10", "did you mean deep-sea:N?"),
        ("learn gymnasium:CartPole-v1", "observation space is a Box"),
        ("learn gymnasium:FrozenLake-v1 --horizon 101", "after 100 steps"),
        ("learn river-swim --episodes 0", "episodes is 0"),
        ("learn river-swim --episodes 1000000", "limit of 5,000,000"),
        ("learn river-swim --noise nan", "noise is nan"),
        ("learn river-swim --epsilon 2", "epsilon is 2"),
        ("learn river-swim --gamma 1", "gamma is 1"),
        ("learn river-swim --agents ebo ebo", "each once"),
        ("sample gymnasium:FrozenLake-v1 --sampler ebo --sigma 1", "--gamma"),
        ("sample absent.json --sampler ebo --sigma 1", "absent.json"),
        ("experiment --mdps 0", "mdps is 0"),
        ("experiment --samplers ebo ebo", "each once"),
    ],
)
def test_bad_input_exits_with_2(command, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == 2
    out, err = capsys.readouterr()
    assert message in err
    assert "Traceback" not in err
    assert out == ""
