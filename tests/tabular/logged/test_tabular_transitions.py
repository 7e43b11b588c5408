import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ebo_tabular import read_transitions
from ebo_theory import InputError

HEADER = "state,action,reward,next_state\n"
CLEAN = "state,action,reward,next_state,done\ns10,go,1.5,s2,0\ns2,café,-0.25,s10,0\ns2,go,2,end,1\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
ROWS = [("s10", "go", 1.5, "s2"), ("s2", "café", -0.25, "s10"), ("s2", "go", 2.0, None)]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "log.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_transitions(path, **options)

    return read


def rows_of(log):
    return [
        (log.states[s], log.actions[a], reward, log.states[after] if after >= 0 else None)
        for s, a, reward, after in zip(
            log.state, log.action, log.reward, log.next_state, strict=True
        )
    ]


FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "UTF-32": CLEAN.encode("utf-32"),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": CLEAN.replace("\n", "\r"),
    "title": 'Log of "robot; 7, March\n\n' + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "joined logs": CLEAN.replace("s2,go", "state,action,reward,next_state,done\ns2,go"),
    "no state after the end": CLEAN.replace("end,1", ",TRUE"),
    "gymnasium's name": CLEAN.replace("done", "terminated"),
    "short names": CLEAN.replace("state,action,reward,next_state,done", "s,a,r,sp,d"),
    "s'": CLEAN.replace("state,action,reward,next_state", "S,A,R,S'"),
    "short names that mean something else": CLEAN.replace("done", "terminal,d,s")
    .replace("0\n", "0,7,7\n")
    .replace("end,1", "end,1,7,7"),
    "stray invisible characters": CLEAN.replace("1.5,s2", "1.5,s\u200b2\u200e").replace(
        "s2,go", "\ufeffs2,g\u00ado"
    ),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "other order, case and columns": (
        ',Done,Next State,REWARD,Action,State\n0,no,s2,"1,5",go,s10\n'
        '1,no,s10,"−0,25",café,s2\n2,yes,end,2e0,go,s2\n'
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_alike(read, form):
    log = read(FORMS[form])
    assert rows_of(log) == ROWS
    assert log.states == ("s2", "s10")


@pytest.mark.parametrize(
    ("rewards", "options", "expected"),
    [
        (["1,234", "0,5"], {}, [1.234, 0.5]),
        (["1,234", "0.5"], {}, [1234, 0.5]),
        (["1.234", "1.234,5"], {}, [1234, 1234.5]),
        (["0,125", "1 000"], {}, [0.125, 1000]),
        (["1.234"], {"decimal": "point"}, [1.234]),
        (["1.234"], {"decimal": "comma"}, [1234]),
    ],
)
def test_the_column_settles_its_decimal_mark(read, rewards, options, expected):
    text = HEADER.replace(",", ";") + "".join(f"a;b;{reward};a\n" for reward in rewards)
    assert read(text, **options).reward.tolist() == expected


def test_kinds_of_space_are_one_label_but_what_looks_different_is_not(read):
    log = read(HEADER + "a\u00a0b,x2,0,a b\n東\u3000京,x²,0,a\u202fb\n")
    assert (log.states, log.actions) == (("a b", "東\u3000京"), ("x2", "x²"))
    assert log.next_state.tolist() == [0, 0]


@pytest.mark.parametrize(
    "columns",
    [
        ["to", "#", "state", "from", "over"],
        "to,#,state,from,over",
        ["reward=state", "state=To", "action=#", "next-state=from", "done=over"],
        {"state": "to", "action": "#", "reward": "state", "next_state": "from", "done": "over"},
    ],
)
def test_any_column_names_can_be_mapped(read, columns):
    text = CLEAN.replace("state,action,reward,next_state,done", "to,#,state,from,over")
    assert rows_of(read(text, columns=columns)) == ROWS


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"done": "over"}, "line 1 lacks the column over"),
        ({"profit": "reward"}, "put one of state, action"),
        (["a", "b"], "give the names for state, action"),
        ({"state": "x", "next_state": "x"}, "its own column"),
    ],
)
def test_a_wrong_mapping_is_named(read, columns, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN, columns=columns)


def test_integers_written_as_floats_are_the_same_state(read):
    assert read(HEADER + "1,0,0,2.0\n2,0,0,1.0\n").states == ("1", "2")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1 lacks"),
        (HEADER, "no rows"),
        ("Title\nstate,action,next_state\n", "line 2 lacks the column reward;"),
        ("state,action,reward,Reward,next_state\n", "line 1 has two reward"),
        (HEADER + "a,b,1,5,a\n", "line 2 has 5 cells"),
        (HEADER + "\na,b,1\n", "line 3 has 3 cells"),
        (HEADER + "a,b,nan,a\n", "line 2: reward is 'nan'"),
        (HEADER + "a,b,1e999,a\n", "line 2: reward is '1e999'"),
        (HEADER + "a,b,1,\n", "line 2: next_state is missing"),
        (HEADER + 'a,b,"1,234",a\n', "line 2: reward '1,234' could have decimals or thousands"),
        (HEADER + 'a,b,0.5,a\na,b,"0,5",a\n', "line 3: .*as on line 2"),
        (HEADER + 'a,"b,1,a\na,b,1,a\n', "line 2 is not valid CSV"),
        (HEADER + "a,b,1,a\nA,b,1,a\n", "line 3: state 'A' differs only in case"),
        (
            HEADER + "s1,b,1,s１\n",
            r"line 2: next_state 's\\uff11' differs only in invisible .* 's1'",
        ),
        (HEADER + "ﬁx,b,1,fix\n", "line 2: next_state .* Unicode form"),
        (HEADER + "ガ,b,1,ｶﾞ\n", "line 2: next_state .* Unicode form"),
        (HEADER + "a,❤,1,a\na,❤\ufe0f,1,a\n", "line 3: action .* of line 2"),
        (HEADER + "ab,b,1,a\u200db\n", r"'a\\u200db' differs"),
        (HEADER + "ab,b,1,a\x7fb\n", r"'a\\x7fb' differs"),
        (HEADER + "a,b,1,\x1b[32ma\x1b[0m\n", "line 2: next_state .* invisible"),
        (HEADER + "\u200b,b,1,a\n", "line 2: state is missing"),
        (CLEAN.replace("done", "done,terminated"), "two done columns"),
        (CLEAN.replace("end,1", "end,2"), "line 4: done is '2'"),
        (CLEAN.encode("cp1252"), "line 3 is not UTF-8"),
        pytest.param(HEADER + "x" * 200_000, "line 2 .* larger than", id="long line"),
        pytest.param("x" * 200_000, "line 1 lacks", id="long header"),
        (HEADER + "a\0b,b,1,a\0c\n", "line 2 holds a null byte"),
        (CLEAN.encode("utf-16")[:-1], "log.csv is not UTF-8"),
        pytest.param(
            HEADER + "".join(f"{n},a,0,0\n" for n in range(2100)),
            "line 2002: the log passes the limit of 2,000 states.*--features",
            id="too many states",
        ),
    ],
)
def test_what_cannot_be_read_is_named_by_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


LABELS = st.text('ab ,;"\n=é', max_size=4).map(lambda text: f"<{text}>")
REWARDS = st.floats(-1e12, 1e12)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.lists(st.tuples(LABELS, LABELS, REWARDS, LABELS), max_size=8),
    st.permutations(range(4)),
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
)
def test_any_written_log_reads_back(tmp_path_factory, rows, order, delimiter, mark):
    rows = [*rows, ("<>", "<>", 0.5, "<>")]
    path = tmp_path_factory.mktemp("logs") / "log.csv"
    cells = [(s, a, repr(reward).replace(".", mark), after) for s, a, reward, after in rows]
    with path.open("w", newline="", encoding="utf-8") as file:
        table = np.array([HEADER.strip().split(","), *cells])[:, order]
        csv.writer(file, delimiter=delimiter).writerows(table)
    assert rows_of(read_transitions(path)) == rows
