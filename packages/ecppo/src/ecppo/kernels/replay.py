"""One call of a kernel in csrc/replay takes all gradient steps of an off-policy update.

Their specifications are the `_gradient_step` methods of `agents/sac` and `agents/dqn`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ecppo.kernels.adam import AdamState
from ecppo.kernels.named import Named, call_by_name, float_scalars
from ecppo.kernels.perceptron import Activation, Layers, flatten, layout_of, pad, unflatten, unpad

SAC, DQN = "ecppo_sac_steps", "ecppo_dqn_steps"
ADAM_EPS = 1e-8


class Trained(NamedTuple):
    params: Any
    adam: AdamState
    target: Any = None


class Observations(NamedTuple):
    """A network reads a `stored` row as clip((row - shift) · scale, ±limit)."""

    stored: jax.Array
    shift: jax.Array
    scale: jax.Array
    limit: jax.Array


def gradient_steps(
    kernel: str,
    observations: Observations,
    trained: Mapping[str, Trained],
    activation: Activation,
    inputs: Named,
    in_place: Named,
    outputs: Mapping[str, tuple[int, ...]],
) -> tuple[dict[str, Trained], Named]:
    """Call `SAC` or `DQN`. Return the `trained` stacks of perceptrons, and all named results."""
    stored, shift, scale, limit = observations
    inputs = inputs | {"bytes" if stored.dtype == jnp.uint8 else "floats": stored}
    inputs |= {"shift": shift, "scale": scale} | float_scalars(limit=limit, adam_eps=ADAM_EPS)
    in_place = dict(in_place)
    for name, each in trained.items():
        inputs |= _layout(name, each.params, activation)
        in_place[f"{name}/adam_count"] = each.adam.count
        for part, layers in _parts(each).items():
            in_place |= _arrays(f"{name}/{part}", layers)
    results = call_by_name(kernel, inputs, in_place, outputs)

    def read(name: str, like: Layers) -> Layers:
        arrays = [results[f"{name}/{n}"] for n in range(len(flatten(like)))]
        return unpad(unflatten(arrays, like), like)

    def updated(name: str, old: Trained) -> Trained:
        new = {part: read(f"{name}/{part}", layers) for part, layers in _parts(old).items()}
        adam = AdamState(results[f"{name}/adam_count"], new["mean"], new["variance"])
        return Trained(new["parameters"], adam, new.get("target"))

    return {name: updated(name, old) for name, old in trained.items()}, results


def frozen(name: str, layers: Layers, activation: Activation) -> Named:
    """Return the inputs for a stack of perceptrons that the kernel only evaluates."""
    return _layout(name, layers, activation) | _arrays(name, layers)


def _parts(trained: Trained) -> dict[str, Layers]:
    parts = {
        "parameters": trained.params,
        "mean": trained.adam.mean,
        "variance": trained.adam.variance,
    }
    return parts | ({"target": trained.target} if trained.target else {})


def _layout(name: str, layers: Layers, activation: Activation) -> Named:
    return {f"{name}/layout": np.array(layout_of(layers, activation), np.int32)}


def _arrays(name: str, layers: Layers) -> Named:
    return {f"{name}/{n}": array for n, array in enumerate(flatten(pad(layers)))}
