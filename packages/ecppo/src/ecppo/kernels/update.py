"""All minibatch steps of an update as one call of the kernel in csrc/update.

Its specification is the loop in `learning/learn.py`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ecppo.kernels.named import Named, call_by_name, float_scalars
from ecppo.kernels.perceptron import Activation, Layers, flatten, layout_of, pad, unflatten, unpad
from ecppo.kernels.rows import Rows
from ecppo.kernels.torso import TorsoInputs, named_params, params_from


class Parameters(NamedTuple):
    layers: Layers
    log_std: jax.Array | None = None


class TaskState(NamedTuple):
    """What the kernel changes of one task. `mean` and `variance` are Adam's."""

    parameters: Parameters
    mean: Parameters
    variance: Parameters
    curvature: Parameters | None = None
    """A Laplace critic's running Gauss-Newton diagonal."""
    curvature_mass: jax.Array | None = None
    curvature_steps: jax.Array | None = None


class KernelTask(NamedTuple):
    """A stack of float32 perceptrons, and its loss."""

    state: TaskState
    activation: Activation
    inputs: Named
    """The loss's tables and rates, as csrc/update/handler.cc reads them. None is left out."""
    metrics: Sequence[str]
    """The names of the means that the kernel gives for such a loss."""


class KernelTorso(NamedTuple):
    """What every task's network reads, and trains."""

    state: Sequence[Any]
    """Its parameters, and Adam's mean and variance."""
    inputs: TorsoInputs
    sequences: jax.Array | None
    """With a memory, the copies whose steps each minibatch holds."""


_TORSO_STATE = ("torso/parameters", "torso/mean", "torso/variance")


def fused_update(
    tasks: Sequence[KernelTask],
    adam_count: jax.Array,
    source: Rows | KernelTorso,
    samples: int,
    orders: jax.Array,
    rates: Mapping[str, ArrayLike],
) -> tuple[list[TaskState], list[Any], jax.Array, dict[str, jax.Array]]:
    """Take one step of Adam on the sum of the tasks' losses for each minibatch.

    Args:
        tasks: what to train.
        adam_count: the steps that Adam has taken.
        source: packed observations, or a torso with its inputs.
        samples: the number of rows in each table, which are the source's first.
        orders: row numbers, [minibatches, samples in each].
        rates: learning_rate, adam_eps, max_grad_norm and kl_limit.

    Returns:
        The tasks' states, any torso's, and Adam's count after the last step, and the means of the
        losses' metrics, with the number of steps taken as "optimizer_steps".
    """
    inputs = float_scalars(**rates)
    inputs |= {"samples": np.int32(samples), "orders": orders.astype(jnp.int32)}
    changing: Named = {"adam_count": adam_count}
    metrics = ["optimizer_steps"]
    extra_inputs, torso = 0, {}
    if isinstance(source, KernelTorso):
        extra_inputs = source.inputs.extra_features
        torso = dict(zip(_TORSO_STATE, source.state, strict=True))
        inputs |= source.inputs.named() | {"sequences": source.sequences}
    else:
        inputs |= dict(zip(("store_index", "store_entries"), source, strict=True))
    for name, params in torso.items():
        changing |= named_params(name, params)
    for number, task in enumerate(tasks):
        layout = np.array(layout_of(task.state.parameters.layers, task.activation), np.int32)
        inputs |= {f"{number}/{name}": v for name, v in (task.inputs | {"layout": layout}).items()}
        changing |= _named(f"{number}/", task.state, extra_inputs)
        metrics += [f"{number}/{name}" for name in task.metrics]
    inputs = {name: value for name, value in inputs.items() if value is not None}
    results = call_by_name("ecppo_update", inputs, changing, dict.fromkeys(metrics, ()))
    states = [_state(f"{number}/", results, task.state) for number, task in enumerate(tasks)]
    of_torso = [params_from(name, results, like) for name, like in torso.items()]
    means = {name.rpartition("/")[2]: results[name] for name in metrics}
    return states, of_torso, results["adam_count"], means


def _named(prefix: str, state: TaskState, extra_inputs: int) -> Named:
    named: Named = {}
    for field, part in state._asdict().items():
        name = prefix + field
        if isinstance(part, Parameters):
            arrays = flatten(pad(part.layers, extra_inputs))
            named |= {f"{name}/{n}": array for n, array in enumerate(arrays)}
            named[f"{name}/log_std"] = part.log_std
        else:
            named[name] = part
    return {name: array for name, array in named.items() if array is not None}


def _state(prefix: str, named: Named, like: TaskState) -> TaskState:
    """The inverse of `_named`."""

    def part(name: str, old: Any) -> Any:
        if not isinstance(old, Parameters):
            return named.get(name)
        arrays = [named[f"{name}/{n}"] for n in range(len(flatten(old.layers)))]
        layers = unflatten(arrays, old.layers)
        return Parameters(unpad(layers, old.layers), named.get(f"{name}/log_std"))

    return TaskState(*(part(prefix + field, old) for field, old in like._asdict().items()))
