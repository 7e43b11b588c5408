import json
import re
import shlex
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from ecppo.cli import main

PAGE = Path(__file__).parents[3] / "docs/from-log.md"


@pytest.mark.slow
def test_the_tutorial_ends_with_a_better_policy_in_onnx(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    _install, *blocks = re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    for language, block in blocks:
        if language == "python":
            exec(block, names)
        else:
            assert not any(main(shlex.split(line)[1:]) for line in block.splitlines())
    assert "The policy beats the logging policy" in capsys.readouterr().out
    assert names["logged"].profit.mean() == pytest.approx(-2.02, abs=0.01)
    tried = names["tried"]
    assert tried.profit.mean() == pytest.approx(-1.87, abs=0.1)

    session = onnxruntime.InferenceSession("pump.onnx")
    columns = json.loads(session.get_modelmeta().custom_metadata_map["log_columns"])
    assert columns["state"] == {"level": None, "tariff": ["cheap", "dear"]}
    seen = np.float32([tried.level, tried.tariff == "cheap", tried.tariff == "dear"]).T
    np.testing.assert_allclose(session.run(None, {"observation": seen})[0], tried.pump, atol=1e-4)
