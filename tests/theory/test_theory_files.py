import io
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ebo_theory as ebo

FIELDS = {"transitions": [[[1], [1]]], "rewards": [[1, 2]], "gamma": 0.5}


def as_json(**change):
    return json.dumps(FIELDS | change).encode()


def as_npz(**change):
    buffer = io.BytesIO()
    np.savez(buffer, **FIELDS | change)
    return buffer.getvalue()


def npz_claiming_a_huge_array():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive, archive.open("transitions.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**5, 5, 10**5)}
        np.lib.format.write_array_header_1_0(member, header)
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["m.json", "m.npz", "M.NPZ"])
@pytest.mark.parametrize("policy", [None, np.full((7, 3), 1 / 3)])
def test_files_round_trip_exactly(tmp_path, name, policy):
    drawn = ebo.random_mdp(7, 3)
    mdp = ebo.MDP(drawn.transitions.astype(np.float32), drawn.rewards, 0.97, policy)
    ebo.save_mdp(mdp, tmp_path / name)
    loaded = ebo.load_mdp(tmp_path / name)
    for field in ("transitions", "rewards", "gamma", "policy"):
        assert_array_equal(getattr(loaded, field), getattr(mdp, field))
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert b"format_version" in (tmp_path / name).read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_hand_written_json_loads_as_editors_save_it(tmp_path, encoding):
    path = tmp_path / "m.txt"
    path.write_text(json.dumps(FIELDS, indent=1), encoding=encoding, newline="\r\n")
    assert ebo.load_mdp(path).rewards.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"```json\n{}", "near '```json'"),
        (b'{\n"gamma": 0.9 # discount\n}', "line 2"),
        (b"[1]", "one JSON object"),
        (b"\x80\x04\x95", "cannot be decoded"),
        (b"[" * 100_000, "cannot be decoded"),
        (b'{"gamma": 0.9, "gamma": 0.5}', "'gamma' appears twice"),
        (b'{"gamma": 0.9}', "'transitions' is missing"),
        (as_json(polcy=[[1, 0]]), "did you mean 'policy'"),
        (as_json(rewards=[[1, float("nan")]]), "rewards[0][1] is nan"),
        (as_json(gamma={}), "gamma"),
        (as_json(format_version=2, novelty=1), "upgrade ebo-theory"),
        (as_npz(format_version=2, novelty=1), "upgrade ebo-theory"),
        (as_npz(transitions=[[[1], [1.8]]]), "transitions[0][1] sums to 1.8"),
        (as_npz(rewards=np.array([[1, None]])), "rewards holds values of type object"),
        (as_npz()[:200], "not a readable NPZ"),
        (as_npz(transitions=np.ones(9999)).replace(b"(9999,)", b"(9999,("), "not a readable NPZ"),
        (npz_claiming_a_huge_array(), "past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_file_names_itself_and_the_fault(tmp_path, content, message):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(ebo.InputError, match=f"bad: .*{re.escape(message)}"):
        ebo.load_mdp(tmp_path / "bad")


def test_a_damaged_byte_of_an_npz_is_harmless_or_an_input_error(tmp_path):
    buffer, path = io.BytesIO(), tmp_path / "m.npz"
    np.savez_compressed(buffer, **FIELDS)
    for position in range(0, len(buffer.getvalue()), 3):
        content = bytearray(buffer.getvalue())
        content[position] ^= 0x0E
        path.write_bytes(content)
        try:
            mdp = ebo.load_mdp(path)
        except ebo.InputError:
            continue
        assert (mdp.rewards.tolist(), mdp.gamma) == ([[1, 2]], 0.5)


def test_oversized_json_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("ebo_theory.mdp_io.MAX_JSON_BYTES", 10)
    (tmp_path / "m.json").write_bytes(as_json())
    with pytest.raises(ebo.InputError, match="use NPZ"):
        ebo.load_mdp(tmp_path / "m.json")


def test_saving_replaces_a_file_only_on_request(tmp_path):
    path = tmp_path / "m.json"
    path.write_text("mine")
    with pytest.raises(ebo.InputError, match="overwrite=True"):
        ebo.save_mdp(ebo.paper_mdp(), path)
    assert path.read_text() == "mine"
    ebo.save_mdp(ebo.paper_mdp(), path, overwrite=True)
    assert ebo.load_mdp(path).gamma == 0.9


def test_a_full_disk_leaves_the_earlier_file(tmp_path, monkeypatch):
    def fill_disk(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (tmp_path / "m.json").write_text("mine")
    monkeypatch.setattr(Path, "write_bytes", fill_disk)
    with pytest.raises(ebo.InputError, match="No space"):
        ebo.save_mdp(ebo.paper_mdp(), tmp_path / "m.json", overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
