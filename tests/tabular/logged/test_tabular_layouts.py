"""Logs as people hold them: several columns to a state, no next state, a policy in a column."""

import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ebo_tabular import fit, read_transitions
from ebo_tabular.cli import main
from ebo_theory import InputError

pytestmark = pytest.mark.filterwarnings("error")


def rows_of(log):
    following = (log.states[after] if after >= 0 else None for after in log.next_state)
    states, actions = np.array(log.states)[log.state], np.array(log.actions)[log.action]
    return list(zip(states, actions, log.reward, following, strict=True))


def read(text, **options):
    return read_transitions(io.StringIO(text), **options)


SHOP = """stock,site,order,profit,next_stock,next_site,done,plan
4,north,1,2.5,10.0,south,0,0
10,south,0,-1,4.0,north,0,0
4,north,0,3,,,1,1
"""
NAMES = {"state": ["stock", "site"], "action": "order", "reward": "profit"}
NORTH, SOUTH = "(4, 'north')", "(10, 'south')"
SHOP_ROWS = [(NORTH, "1", 2.5, SOUTH), (SOUTH, "0", -1, NORTH), (NORTH, "0", 3, None)]


@pytest.mark.parametrize(
    ("source", "columns"),
    [
        (SHOP, NAMES),
        (SHOP, NAMES | {"next_state": ("next_stock", "next_site")}),
        (SHOP, ["state=stock,site", "action=order", "reward=profit"]),
        (SHOP, "state=stock,site,action=order,reward=profit"),
        (SHOP, ["stock,site", "order", "profit", "next_stock, next_site"]),
        (SHOP.replace("next_stock,next_site", "Stock Next,Site Next"), NAMES),
        (SHOP.replace(",", ";").replace(".", ","), NAMES),
        (pd.read_csv(io.StringIO(SHOP)), NAMES),
        (pl.read_csv(io.StringIO(SHOP)), NAMES),
    ],
)
def test_a_state_may_have_several_columns(source, columns):
    source = io.StringIO(source) if isinstance(source, str) else source
    log = read_transitions(source, columns=columns)
    assert rows_of(log) == SHOP_ROWS
    assert log.states == (NORTH, SOUTH)
    assert log.state_columns["stock"].tolist() == [4, 10]


def test_a_stray_text_among_a_columns_numbers_is_named():
    with pytest.warns(UserWarning, match="line 3: stock is 'full', but most"):
        read(SHOP.replace("10,south", "full,south"), columns=NAMES)
    with pytest.raises(InputError, match="line 3: stock is missing"):
        read(SHOP.replace("10,south", "#DIV/0!,south"), columns=NAMES)


def test_a_column_with_a_comma_in_its_name_is_still_one():
    log = read('"x,y",a,r,sp\np,go,1,q\n', columns=["state=x,y", "action=a"])
    assert rows_of(log) == [("p", "go", 1, "q")]


def test_long_identifiers_and_underscores_stay_labels():
    text = "id,cell,a,r,next_id,next_cell\n90071992547409930,1_11,go,0,90071992547409931,11_1\n"
    columns = read(text, columns={"state": ["id", "cell"]}).state_columns
    assert [len(set(values)) for values in columns.values()] == [2, 2]


POLICIES = {
    "by name": lambda: lambda site, stock: {0: 0.5, 1: 0.5} if site == "north" else 0,
    "some columns": lambda: lambda stock: [0, 1] if stock < 5 else False,
    "in order": lambda: lambda x, y: [0, 1] if (x, y) == (4, "north") else 0.0,
    "one tuple": lambda: lambda state: [0, 1] if state == (4, "north") else np.int64(0),
    "dict": lambda: {(4.0, "north"): [0, 1], (10, "south"): 0},
    "csv": lambda: io.StringIO("site,stock,order,p\nnorth,4,0,.5\nnorth,4,1,.5\nsouth,10.0,0,1\n"),
    "labels": lambda: [(NORTH, 0, 0.5), ("4,north", 1, 0.5), (SOUTH, 0, 1)],
    "column": lambda: "plan",
}


@pytest.mark.parametrize("form", POLICIES)
def test_every_form_of_a_policy_over_several_columns_gives_the_same_value(form):
    found, expected = (
        fit(io.StringIO(SHOP), 0.5, columns=NAMES, policy=policy, samples=100).policy.by_state
        for policy in (POLICIES[form](), np.array([[0.5, 0.5], [1, 0]]))
    )
    assert_allclose(found.value, expected.value)


@pytest.mark.parametrize("start", [(10, "south"), [(10, "south")], "10,south", {SOUTH: 2}])
def test_a_start_of_several_columns(start):
    result = fit(io.StringIO(SHOP), 0.5, columns=NAMES, policy="plan", start=start, samples=100)
    assert result.policy.start.tolist() == [0, 1]


def ruled_out(sizes, table):
    log = {"size": sizes, "flag": [0, 0], "action": ["x", "y"], "reward": [0, 1]}
    options = {"columns": {"state": ["size", "flag"]}, "samples": 100}
    return np.argwhere(~fit(log, 0, unavailable=io.StringIO(table), **options).available).tolist()


@pytest.mark.parametrize(
    ("sizes", "row", "state"),
    [
        ([2, 1000], "1,000;0;x", 1),
        ([2, 1000], "1.000;0;x", 1),
        ([1, 2000], "1,000;0;x", 0),
        ([1, 1000.5], "1.000,5;0;x", 1),
        ([1, 1000], "1.000,0,x", 0),
    ],
)
def test_a_states_number_in_another_table_takes_the_reading_that_the_log_has(sizes, row, state):
    assert ruled_out(sizes, f"{row[-2].join(['size', 'flag', 'action'])}\n{row}\n") == [[state, 0]]


@pytest.mark.parametrize(
    ("cell", "message"), [("1,000", "could have decimals or thousands"), ("NaN", "give a value")]
)
def test_a_states_unclear_number_in_another_table_is_named(cell, message):
    with pytest.raises(InputError, match=f"line 2: size .*{message}"):
        ruled_out([1, 1000], f"size;flag;action\n{cell};0;x\n")


def test_a_function_gets_numbers_and_truth_values():
    rows = {"size": [1.5, 2], "busy": ["TRUE", "false"], "action": [0, 0], "reward": [0, 1]}
    seen = []
    options = {"columns": {"state": ["size", "busy"]}, "samples": 100}
    fit(rows, 0, policy=lambda size, busy: seen.append((size, busy)) or 0, **options)
    fit([((0, 1), 0, 1)], 0, policy=lambda state: seen.append(state) or 0, samples=100)
    assert repr(seen) == "[(1.5, True), (2.0, False), (0, 1)]"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (SHOP.replace("10,south", ",south"), {}, "line 3: stock is missing"),
        (SHOP.replace("4.0,north", "4.0,North"), {}, "line 3: next_site 'North' differs only in"),
        (SHOP.replace("next_site", "then"), {}, "line 1 lacks the column next_site.*episode"),
        (SHOP, {"columns": NAMES | {"next_state": "next_stock"}}, "different numbers of columns"),
        (SHOP, {"columns": NAMES | {"reward": ["order", "plan"]}}, "give it one column"),
        (SHOP, {"policy": "plam"}, "plam: it is neither a file nor a column"),
        (SHOP[:-2] + "7\n", {"policy": "plan"}, "line 4: the log never takes the action '7'"),
        (SHOP[:-2] + "\n", {"policy": "plan"}, "line 4: plan is missing"),
        (SHOP, {"policy": lambda stock: stock}, r"state \(4, 'north'\): .* the action '4'"),
        (SHOP, {"policy": lambda stock: None}, "action is missing"),
        (SHOP, {"policy": lambda stok: 0}, r"takes \(stok\).*\(stock, site\)"),
        (SHOP, {"policy": lambda place, stock: 0}, r"takes \(place, stock\)"),
        ("", {}, "line 1 lacks the column stock, site, order, profit, next_stock"),
        (
            SHOP,
            {"policy": {"stock": [4], "place": ["north"], "order": [0]}},
            "give one for each of",
        ),
        (SHOP, {"policy": io.StringIO("stock,order\n4,0\n")}, "lacks the column site"),
        (SHOP, {"policy": {4: 0}}, "has 1 values; give one for each of stock, site"),
        (SHOP, {"policy": "plan", "start": "5,north"}, "no state '5,north'"),
    ],
)
def test_bad_columns_and_policies_are_named(text, options, message):
    with pytest.raises(InputError, match=message):
        fit(io.StringIO(text), 0.5, **({"columns": NAMES} | options))


EPISODES = "episode,state,action,reward,done\n1,a,x,1,0\n1,b,y,2,1\n2,b,x,3,0\n2,a,y,4,0\n"
LINKED = [("a", "x", 1, "b"), ("b", "y", 2, None), ("b", "x", 3, "a")]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (EPISODES, None),
        (EPISODES.replace("episode", "patient"), {"episode": "patient"}),
        ("episode,s,a,r,done\n1,a,x,1,0\n2,b,x,3,0\n1,b,y,2,1\n2,a,y,4,0\n", None),
        ("episode,t,s,a,r,done\n2,10,a,y,4,0\n1,1,b,y,2,1\n2,9,b,x,3,0\n1,0,a,x,1,0\n", None),
        ("time,s,a,r,done\n3,b,x,3,0\n1,a,x,1,0\n2,b,y,2,1\n4,a,y,4,0\n", None),
        (
            "when,s,a,r,done\n2025-01-01T09:00+02:00,a,x,1,0\n2025-01-01T08:00Z,b,y,2,1\n"
            "2025/01/02,b,x,3,0\n2025-01-02 00:01,a,y,4,0\n",
            {"time": "when"},
        ),
        (
            "obs,actions,rewards,terminals,timeouts\na,x,1,0,0\nb,y,2,1,0\nb,x,3,0,0\na,y,4,0,1\n",
            None,
        ),
    ],
)
def test_next_states_come_from_the_order_of_rows(text, columns):
    log = read(text, columns=columns)
    assert rows_of(log) == LINKED
    assert log.begins.tolist() == [True, False, True]


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=4), min_size=1, max_size=4),
    st.randoms(),
)
def test_shuffled_episodes_read_like_a_log_with_next_states(episodes, random):
    rows, expected = [], []
    for episode, states in enumerate(episodes):
        for step, (state, after) in enumerate(zip(states, [*states[1:], None], strict=True)):
            expected.append((state, "x", len(rows), after, after is None))
            rows.append(
                (episode, pd.Timestamp(2025, 1, 1 + step), *expected[-1][:3], after is None)
            )
    random.shuffle(rows)
    frame = pd.DataFrame(rows, columns=["episode", "date", "state", "action", "reward", "done"])
    assert rows_of(read_transitions(frame)) == rows_of(read_transitions(expected))


def test_an_episode_that_begins_where_the_last_was_cut_is_still_a_start():
    text = "episode,s,a,r,done\n1,a,x,0,0\n1,b,x,0,0\n2,b,x,0,0\n2,b,x,0,0\n"
    result = fit(io.StringIO(text), 0.5, policy=lambda state: "x", samples=100)
    assert result.policy.start.tolist() == [0.5, 0.5]


def test_without_a_done_column_the_user_says_how_episodes_end_unless_gamma_is_1():
    text = "episode,s,a,r\n1,a,x,0\n1,b,x,5\n2,a,x,0\n2,b,x,7\n"
    with pytest.raises(InputError, match=r"2 episodes end .* or are they cut off.*--last-rows"):
        fit(io.StringIO(text), 0.9)
    assert rows_of(read(text, last_rows="truncated")) == [("a", "x", 0, "b")] * 2
    for gamma, last_rows in (1, None), (0.5, "done"):
        result = fit(io.StringIO(text), gamma, policy=lambda state: "x", last_rows=last_rows)
        assert result.policy.from_start.value.mean == pytest.approx(6 * gamma)


def test_the_end_of_a_log_without_episodes_is_not_taken_for_an_episodes_end():
    with pytest.raises(InputError, match="no row of the log is done"):
        fit(io.StringIO("time,s,a,r\n1,a,x,0\n2,b,x,5\n3,a,x,0\n"), 1)


def test_a_gap_in_time_and_a_reused_episode_are_no_transitions():
    steps = "".join(f"{time},a,x,{time}\n" for time in (*range(20), 25, 26))
    with pytest.warns(UserWarning, match="1 of 21 steps .* from line 21 to line 22"):
        assert read("time,s,a,r\n" + steps).reward.tolist() == [*range(19), 25]
    with pytest.warns(UserWarning, match="from line 11 to line 22"):
        log = read("episode,s,a,r,done\n" + "".join(f"{n},a,x,0,0\n" * 10 for n in (1, 2, 1)))
    assert len(log.reward) == 27


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,s,a,r\n0,a,x,0\n1,a,x,0\n0,a,x,0\n", "line 4 has the same time as line 2.*episode="),
        ("date,s,a,r\n01/02/2025,a,x,0\n", "line 2: date is '01/02/2025'"),
        ("t,s,a,r\n0,a,x,0\nsoon,a,x,0\n", "line 3: t is 'soon'"),
        ("date,step,s,a,r\n2025-01-01,0,a,x,0\n", "two time columns.*--columns"),
        (EPISODES.replace("2,b", ",b"), "line 4: episode is missing"),
        ("episode,s,a,r,done\n1,a,x,0,0\n", "no row has a following one"),
        ("s,a,r,timeout\na,x,0,2\n", "line 2: truncated is '2'"),
        ("s,a,r,done\na,x,0,0\n", "lacks the column next_state.*episode or time.*gamma 0"),
    ],
)
def test_an_unclear_order_is_named(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_columns_of_order_are_ignored_beside_next_states():
    assert rows_of(read("episode,time,s,a,r,sp\n,noon,a,x,1,b\n")) == [("a", "x", 1, "b")]


BANDIT = [("s", "x", 1), ("s", "x", 3), ("s", "y", 9), ("t", "x", 2)]


@pytest.mark.parametrize(
    "source",
    [
        lambda: BANDIT,
        lambda: pd.DataFrame(BANDIT, columns=["s", "a", "r"]).assign(time="noon"),
        lambda: io.StringIO("state,action,reward\ns,x,1\ns,x,3\ns,y,9\nt,x,2\n"),
    ],
)
def test_a_bandit_needs_no_next_state(source):
    result = fit(source(), 0, policy=lambda state: "x", samples=100)
    assert result.policy.start.tolist() == [0.75, 0.25]
    assert result.policy.from_start.value.mean == pytest.approx(2)


@pytest.mark.parametrize("name", ["terminals", "terminations", "dones"])
def test_a_plural_name_for_done_counts_beside_singular_ones(name):
    assert rows_of(read(f"state,action,reward,next_state,{name}\na,x,1,a,1\n")) == [
        ("a", "x", 1, None)
    ]


@pytest.mark.parametrize(
    ("names", "setting"),
    [
        ("other,episode_end", "done=episode_end"),
        ("other,done_flag", "done=done_flag"),
        ("done,terminals", "done=terminals"),
    ],
)
def test_an_unused_column_that_looks_like_done_must_be_settled(names, setting):
    text, name = f"state,action,reward,next_state,{names}\na,x,1,a,0,1\n", setting[5:]
    with pytest.raises(InputError, match=f"--columns {setting}, .* ignore={name}"):
        read(text)
    assert rows_of(read(text, columns=setting)) == [("a", "x", 1, None)]
    assert rows_of(read(text, columns={"ignore": name})) == [("a", "x", 1, "a")]


def continuous(rows):
    x = np.random.default_rng(0).random(rows + 1)
    return {"x": x[1:], "flag": [0] * rows, "a": [0] * rows, "r": x[1:], "t": list(range(rows))}


def test_a_column_of_ever_new_values_suggests_features():
    options = {"columns": {"state": ["x", "flag"]}}
    with pytest.warns(UserWarning, match="value in the column 'x' is new.*--features"):
        read_transitions(continuous(100), **options)
    for rows, place in ((3000, "row 1999"), (20_000, "by row 8000")):
        with pytest.raises(InputError, match=f"{place}: .*column 'x' is new.*--features"):
            read_transitions(continuous(rows), **options)
    assert len(read_transitions(continuous(3000), features=True, **options).states) == 3000


def test_the_limit_counts_the_pairs_that_are_used():
    with pytest.raises(InputError, match=r"row 20000: .* 20,000 tried"):
        read_transitions([(n % 1000, n // 1000, 0, 0) for n in range(20_001)])
    assert len(read_transitions([(n, n % 50, 0, 0) for n in range(1000)] * 2).states) == 1000


def test_the_command_takes_columns_a_policy_column_and_a_start(tmp_path, capsys):
    (tmp_path / "log.csv").write_text(SHOP)
    command = ["fit", str(tmp_path / "log.csv"), "--gamma", "0.5", "--samples", "100", "--json"]
    command += ["--columns", "state=stock,site", "action=order", "reward=profit"]
    assert main([*command, "--policy", "plan", "--baseline", "order", "--start", "10,south"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert (record["states"], record["policy"]["start"]) == ([NORTH, SOUTH], [0, 1])
    assert record["verdict"] == "The policy is worth the same as the baseline."
