"""A log gives the same result however it is held."""

import collections
import gzip
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

from ebo_tabular import Transitions, fit, read_transitions
from ebo_theory import InputError

TEXT = "s,a,r,sp,done\n10,0,1.234,2,0\n2,1,-0.25,10,0\n2,0,2,,1\n"
ROWS = [(10, 0, 1.234, 2, False), (2, 1, -0.25, 10, False), (2, 0, 2, None, True)]
NAMES = ("state", "action", "reward", "next_state", "done")
COLUMNS = dict(zip(NAMES, map(list, zip(*ROWS, strict=True)), strict=True))
Step = collections.namedtuple("Step", "action state reward next_state done")

SOURCES = {
    "text file": lambda: io.StringIO(TEXT),
    "binary file": lambda: io.BytesIO(TEXT.encode("utf-16")),
    "gzip file": lambda: gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(TEXT.encode()))),
    "pandas": lambda: pd.read_csv(io.StringIO(TEXT)).set_axis([7, 7, 3]),
    "pandas, nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "pandas, categories": lambda: pd.DataFrame(COLUMNS).astype("category"),
    "polars": lambda: pl.read_csv(io.StringIO(TEXT)),
    "polars, lazy": lambda: pl.DataFrame(COLUMNS, strict=False).lazy(),
    "dict of lists": lambda: COLUMNS,
    "tuple of arrays": lambda: tuple(np.array(column, float) for column in COLUMNS.values()),
    "column vectors": lambda: {name: np.array(x, float)[:, None] for name, x in COLUMNS.items()},
    "array of rows": lambda: np.array(ROWS, float),
    "structured array": lambda: pd.DataFrame(COLUMNS).to_records(),
    "list of tuples": lambda: ROWS,
    "generator": lambda: iter(ROWS),
    "named tuples": lambda: [Step(**dict(zip(NAMES, row, strict=True))) for row in ROWS],
    "list of dicts": lambda: [dict(zip(NAMES, row, strict=True)) for row in ROWS],
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_reads_alike(source):
    log = read_transitions(SOURCES[source]())
    assert (log.states, log.actions) == (("2", "10"), ("0", "1"))
    columns = log.state, log.action, log.reward, log.next_state
    assert np.transpose(columns).tolist() == [[1, 0, 1.234, 0], [0, 1, -0.25, 1], [0, 0, 2, -1]]


def test_the_users_file_stays_open_and_is_named_in_errors(tmp_path):
    (tmp_path / "log.csv").write_text(TEXT + "2,0,x,2,0\n")
    with (tmp_path / "log.csv").open() as file:
        with pytest.raises(InputError, match=r"log\.csv: line 5: reward is 'x'"):
            read_transitions(file)
        assert not file.closed
    with pytest.raises(InputError, match="is closed"):
        read_transitions(file)


def test_a_decimal_mark_does_not_touch_real_numbers():
    assert read_transitions(COLUMNS, decimal="comma").reward[0] == 1.234


def test_grid_positions_are_labels():
    rows = [((0, np.int64(1)), "up", 0, np.array([1, 1])), ([1, 1], "up", 0, (0, 1))]
    assert read_transitions(rows).states == ("(0, 1)", "(1, 1)")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "cannot read a table from a NoneType"),
        ([], "no rows"),
        (pd.DataFrame(COLUMNS)[:0], "no rows"),
        (pd.DataFrame(COLUMNS).drop(columns="reward"), "lacks the column reward"),
        (pd.DataFrame(COLUMNS | {"reward": [0, np.nan, 0]}), "row 1: reward is 'nan'"),
        (pl.DataFrame(COLUMNS | {"reward": [0, 0, None]}), "row 2: reward is 'None'"),
        (pd.DataFrame(COLUMNS | {"state": [1, pd.NA, 1]}), "row 1: state is missing"),
        (COLUMNS | {"reward": [0, 1e200, 0]}, "row 1: reward is '1e\\+200'"),
        (COLUMNS | {"reward": [0, 10**400, 0]}, "row 1: reward is '1000"),
        (COLUMNS | {"timeout": [30] * 3}, "ignore=timeout"),
        (COLUMNS | {"reward": [1, 2]}, "'reward': 2"),
        (COLUMNS | {"reward": 1}, "reward is a single int"),
        ([ROWS[0], ROWS[1][:3]], "row 1 has 3 entries"),
        (np.zeros((9, 3)), "row 0 has 3 entries"),
        (np.zeros(9), "row 0 is a single float"),
        (tuple(np.zeros((4, 4))), "could be rows or columns"),
    ],
)
def test_a_malformed_source_is_named(source, message):
    with pytest.raises(InputError, match=message):
        fit(source, 0.9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"state": [0, 2]}, r"state\[1\] is 2"),
        ({"next_state": [-2, 0]}, r"next_state\[0\] is -2"),
        ({"reward": [0, np.inf]}, r"reward\[1\] is inf"),
        ({"action": [0]}, r"shape \(1,\)"),
        ({"action": ["x", "x"]}, "give indices"),
    ],
)
def test_a_log_built_from_indices_is_checked(change, message):
    arrays = {"state": [0, 1], "action": [0, 0], "reward": [0, 1], "next_state": [1, -1]}
    with pytest.raises(InputError, match=message):
        Transitions(("a", "b"), ("x",), **(arrays | change))


@pytest.mark.parametrize(("library", "kind"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
def test_results_convert_to_frames(library, kind):
    result = fit(pd.DataFrame(COLUMNS), 0.9, policy={2: 0, 10: 0})
    pairs, values = result.to_frame(library), result.policy.to_frame(library)
    assert isinstance(pairs, kind)
    assert list(pairs["state"]) == ["2", "2", "10", "10"]
    assert list(pairs["upper"]) == result.upper.ravel().tolist()
    assert list(pairs["unvisited"]) == [False, False, False, True]
    assert list(values["gain_lower"]) == result.policy.by_state.gain.lower.tolist()
