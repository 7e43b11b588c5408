import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
# Each is well above what random play scores: -0.6 on Catch, 22 on CartPole, else 0.5 or less.
LEAST_RETURN = {
    "convolutional_network": 1.0,
    "corridor": 0.8,
    "curriculum": -170,  # Without reaching the flag, MountainCar gives -200.
    "extra_loss": 100,
    "fallback": 8000,
    "five_value_step": 0.9,
    "hidden_velocity": 100,
    "hill_climber": 100,
    "population": 0.5,
    "own_agent": -20,  # The shortest way along the cliff gives -13.
    "own_critic": 0.8,
    "own_loop": 400,
    "own_optimizer": 0.8,
    "own_phi": 0.8,
    "own_targets": 0.8,
    "rnd": 0.9,
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_the_example_learns(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    assert float(capsys.readouterr().out.partition("return:")[2]) > LEAST_RETURN[path.stem]


def test_rnd_is_short():
    assert len((EXAMPLES / "rnd.py").read_text().splitlines()) < 60
