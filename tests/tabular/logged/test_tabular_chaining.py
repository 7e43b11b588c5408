"""Rows are chained only where that is certain, on a machine whose value has a closed form."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from ebo_tabular import fit, read_transitions
from ebo_tabular.cli import main
from ebo_theory import InputError

pytestmark = pytest.mark.filterwarnings("error")

ALWAYS_RUNNING = 1 / (1 - 0.9 * 0.9)
DAYS = pd.Timestamp(2025, 1, 1) + pd.to_timedelta(np.arange(6000), "D")


def machines(count, steps):
    """`run` pays 1 until it breaks the machine, and `repair` pays -1. Machines take turns."""
    rng, ok, parts = np.random.default_rng(0), np.ones(count, bool), []
    for step in range(steps):
        runs = rng.random(count) < 0.7
        after = ~runs | (ok & (rng.random(count) > 0.1))
        parts.append(np.c_[range(count), [step] * count, ok, runs, np.where(runs, ok, -1), after])
        ok = after
    names = ["episode", "step", "state", "action", "reward", "next_state"]
    log = pd.DataFrame(np.vstack(parts), columns=names)
    for name in "state", "next_state":
        log[name] = np.where(log[name], "ok", "broken")
    return log.assign(action=np.where(log.action, "run", "repair"))


ONE, THREE, MANY = machines(1, 6000), machines(3, 2000), machines(600, 10)
CORE = ["state", "action", "reward"]


def assert_worth_always_running(log, **options):
    result = fit(
        log, 0.9, policy=lambda state: "run", start="ok", level=0.99, samples=100, **options
    )
    value = result.policy.from_start.value
    assert 4 < value.lower < ALWAYS_RUNNING < value.upper < 6.4


def assert_same(first, second):
    assert (first.states, first.actions) == (second.states, second.actions)
    for name in "state", "action", "reward", "next_state":
        assert_array_equal(getattr(first, name), getattr(second, name))


@pytest.mark.parametrize("name", ["machine", "run_id", "session_id", "Maschine"])
@pytest.mark.parametrize("order", [{"time": range(6000)}, {"truncated": 0}, {"time": THREE.step}])
def test_interleaved_machines_stop_at_the_column_that_tells_them_apart(name, order):
    log = THREE[CORE].assign(**order, done=0, **{name: THREE.episode})
    with pytest.raises(InputError, match=f"episode=.*{name}"):
        read_transitions(log)
    assert_worth_always_running(log, columns={"episode": name})


def test_episodes_that_each_machine_numbers_for_itself_take_both_columns():
    log = THREE[CORE].assign(episode=THREE.step // 100, machine=THREE.episode, done=0)
    with pytest.raises(InputError, match="--columns episode=episode,machine"):
        read_transitions(log)
    assert_worth_always_running(log, columns=["episode=episode,machine"])


@pytest.mark.parametrize(
    ("name", "times"),
    [("created_at", DAYS[MANY.step]), ("day", MANY.step), ("k", MANY.step), ("x", MANY.step / 4)],
)
@pytest.mark.parametrize("shuffled", [False, True])
def test_rows_out_of_order_stop_at_the_column_that_could_be_their_time(name, times, shuffled):
    log = MANY[["episode", *CORE]].assign(done=0, **{name: times})
    assert_same(read_transitions(log), read_transitions(log, columns={"time": name}))
    log = (log.sample(frac=1, random_state=0) if shuffled else log[::-1]).reset_index(drop=True)
    with pytest.raises(InputError, match=f"--columns time={name}, .* ignore={name}"):
        read_transitions(log)
    assert_worth_always_running(log, columns={"time": name})


def test_a_date_that_cannot_be_read_is_not_passed_over():
    log = MANY[["episode", *CORE]].assign(done=0, when=DAYS[MANY.step].strftime("%d.%m.%Y"))
    with pytest.raises(InputError, match="'when' could be a time"):
        read_transitions(log)


def test_measurements_constants_and_policies_beside_the_log_do_not_stop_it():
    log, rng = ONE[["step", *CORE]], np.random.default_rng(0)
    more = {"heat": rng.normal(size=6000).round(1), "site": "north", "plan": log.state == "ok"}
    assert_same(read_transitions(log.assign(**more, event_id=range(6000))), read_transitions(log))


@pytest.mark.parametrize("missing", [0.03, 0.3])
@pytest.mark.parametrize("clock", ["steps", "days", "jitter"])
def test_rows_across_a_gap_are_no_transition(missing, clock):
    rng = np.random.default_rng(1)
    times = {"steps": ONE.step, "days": DAYS, "jitter": 60 * ONE.step + rng.normal(0, 2, 6000)}
    kept = rng.random(6000) > missing
    log = ONE[CORE].assign(time=times[clock])[kept]
    with pytest.warns(UserWarning, match="cross a gap"):
        found = read_transitions(log)
    assert_same(found, read_transitions(ONE[kept & np.append(kept[1:], False)]))
    assert found.begins.sum() <= 1
    assert_worth_always_running(log, gaps="cut")
    with pytest.raises(InputError, match="'logged_at' could be a time"):
        read_transitions(
            log.rename(columns={"time": "logged_at"}).assign(truncated=0).reset_index(drop=True)
        )


def test_irregular_times_are_chained_and_slow_actions_are_asked_about():
    waits = np.random.default_rng(0).exponential(size=6000)
    assert_same(read_transitions(ONE[CORE].assign(time=waits.cumsum())), read_transitions(ONE[:-1]))
    hours = np.where(ONE.action == "repair", 3, 1)
    log = ONE[CORE].assign(time=hours.cumsum() - hours)
    with pytest.raises(InputError, match=r"--gaps cut .* --gaps chain"):
        read_transitions(log)
    assert_same(read_transitions(log, gaps="chain"), read_transitions(ONE[:-1]))


@pytest.mark.parametrize("dropped", [[], ["next_state"]])
def test_a_row_that_is_done_because_it_was_truncated_is_cut_off(dropped):
    log = MANY.assign(done=MANY.step == 9, truncated=MANY.step == 9).drop(columns=dropped)
    assert_worth_always_running(log)
    renamed = log.rename(columns={"truncated": "TimeLimit.truncated"})
    with pytest.raises(InputError, match=r"truncated=TimeLimit\.truncated"):
        read_transitions(renamed)


def test_a_row_that_terminates_at_the_time_limit_has_ended():
    text = "s,a,r,sp,terminated,truncated\na,x,0,b,1,1\na,x,0,b,0,1\na,x,0,,0,1\n"
    for name in "terminated", "done":
        log = read_transitions(io.StringIO(text.replace("terminated", name)))
        assert log.next_state.tolist() == [-1, 1]


def test_episodes_that_are_cut_off_still_mark_the_starts():
    text = "s,a,r,sp,done,truncated\na,x,0,b,0,0\nb,x,0,b,1,1\nb,x,0,a,0,0\n"
    assert read_transitions(io.StringIO(text)).begins.tolist() == [True, False, True]


def test_the_command_takes_the_flags_that_its_messages_name(tmp_path, capsys):
    MANY[["episode", *CORE]].assign(machine=np.arange(6000) % 7).to_csv(tmp_path / "log.csv")
    command = ["fit", str(tmp_path / "log.csv"), "--gamma", "0.9", "--samples", "100"]
    for flags in ["--columns", "ignore=machine"], ["--last-rows", "truncated"]:
        assert main(command) == 2
        assert " ".join(flags) in capsys.readouterr().err
        command += flags
    assert main([*command, "--gaps", "chain"]) == 0
    assert "5,400 transitions" in capsys.readouterr().out


SHORT = MANY[MANY.episode < 4].drop(columns="next_state").assign(done=0)
MIXED = SHORT.sample(frac=1, random_state=0)
BINS = pd.Series(pd.cut([1, 5, 9, 2, 6], [0, 3, 7, 10]))
TENTHS = np.array([0.1, 0.7, 0.1, 0.3])
FRAMES = {
    "time as the index": MIXED.set_index("step"),
    "both as the index": MIXED.set_index(["episode", "step"]),
    "durations": MIXED.assign(step=pd.to_timedelta(MIXED.step * 7, "h")),
    "time zone": MIXED.assign(step=DAYS[MIXED.step].tz_localize("Europe/Amsterdam")),
    "periods": MIXED.assign(step=pd.period_range("2025-09", periods=10, freq="M")[MIXED.step]),
}


@pytest.mark.parametrize("form", FRAMES)
def test_a_frame_and_its_csv_put_rows_in_their_order(form):
    for source in FRAMES[form], io.StringIO(FRAMES[form].to_csv()):
        assert_same(read_transitions(source), read_transitions(SHORT))


@pytest.mark.parametrize(
    ("state", "following", "count"),
    [
        (BINS, BINS.shift(-1), 3),
        (BINS.astype(str), BINS.shift(-1).astype(object), 3),
        (np.float32(TENTHS), np.roll(TENTHS, -1), 3),
        (list(np.float32(TENTHS)), np.roll(TENTHS, -1), 3),
        (np.round([-0.2, 0.2, 1.0]), [0, 1, 0], 2),
        (pd.array([2**60, 2**60 + 1]), pd.array([2**60 + 1, None]), 2),
    ],
)
@pytest.mark.parametrize("columns", [None, {"state": ["state", "action"], "action": "again"}])
def test_a_frame_and_its_csv_spell_each_state_once(state, following, count, columns):
    frame = pd.DataFrame({"state": state, "next_state": following, "reward": np.float32(0.1)})
    frame = frame.assign(action=0, next_action=0, again=0, done=frame.next_state.isna())
    log = read_transitions(frame, columns=columns)
    assert_same(log, read_transitions(io.StringIO(frame.to_csv()), columns=columns))
    assert len(log.states) == count


def test_polars_durations_are_times():
    frame = pl.DataFrame(MIXED.to_dict("list")).with_columns(
        step=pl.duration(hours=pl.col("step") * 7)
    )
    assert_same(read_transitions(frame), read_transitions(SHORT))


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("time", ["2025/1/5 9:00", "2025/1/5 10:00", "2025/1/10 8:00"]),
        ("time", ["2025-01-05 09:00:00 UTC", "2025-01-05T11:30+02:00", "2025-01-05 10:00 UTC"]),
        ("time", ["9:00", "10:00", "13:30:05"]),
        ("time", ["12:05 am", "9:00:30AM", "1:00 PM"]),
        ("time", ["9:00", "23:00", "25:30:00"]),
        ("time", ["2025-W09", "2025-W10", "2026-W01"]),
        ("time", ["2025.09", "2025.10", "2025.11"]),
        ("time", ["0.25", "0.5", "0.75"]),
        ("date,time", ["2025-01-05,9:00", "2025-01-05,23:00", "2025-01-06,08:00"]),
        ("date,time", ["2025-01-05,12:30 AM", "2025-01-05,11:00 AM", "2025-01-05,1:00 PM"]),
        ("Date,Time", ["20250105,900", "20250105,2300", "20250106,800"]),
    ],
)
def test_times_as_people_write_them(header, times):
    rows = "".join(f"{times[at]},s{at},x,0\n" for at in (1, 2, 0))
    log = read_transitions(io.StringIO(f"{header},s,a,r\n{rows}"))
    assert (log.state.tolist(), log.next_state.tolist()) == ([0, 1], [1, 2])


@pytest.mark.parametrize("read", [lambda file: file, pd.read_csv])
def test_months_after_a_point_are_ambiguous(read):
    text = "time,s,a,r\n2025.9,a,x,0\n2025.10,a,x,0\n2025.11,a,x,0\n"
    with pytest.raises(InputError, match=r"time is '2025\.1.', which is ambiguous"):
        read_transitions(read(io.StringIO(text)))


def test_na_is_missing_among_numbers_and_a_name_among_names():
    with pytest.raises(InputError, match="line 3: next_state is missing"):
        read_transitions(io.StringIO("s,a,r,sp\n1,0,0,2\n2,0,0,NA\n"))
    assert read_transitions(io.StringIO("s,a,r,sp\nEU,0,0,NA\n")).states == ("EU", "NA")


def test_flags_may_be_written_as_any_number():
    text = "s,a,r,sp,done\n1,0,0,2,0.000000e+00\n2,0,0,NA,1.000000e+00\n"
    assert read_transitions(io.StringIO(text)).next_state.tolist() == [1, -1]


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}])
def test_a_long_file_of_measurements_reads_like_its_frame(options, monkeypatch):
    monkeypatch.setattr("ebo_tabular.logged.reading.csv_table._CHUNK_ROWS", 64)
    x, done = np.random.default_rng(0).normal(size=301), np.arange(300) % 50 == 49
    following = np.where(done, np.nan, x[1:])
    frame = pd.DataFrame({"s": x[:-1], "a": 0, "r": x[1:], "sp": following, "done": done})
    text = frame.to_csv(index=False, **options)
    assert_same(*(read_transitions(x, features=True) for x in (frame, io.StringIO(text))))
    wrong = frame.astype({"r": object})
    wrong.loc[200, "r"] = "oops"
    with pytest.raises(InputError, match="line 202: reward is 'oops'"):
        read_transitions(io.StringIO(wrong.to_csv(index=False, **options)), features=True)
