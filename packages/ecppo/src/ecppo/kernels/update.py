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
from ecppo.kernels.perceptron import ACTIVATIONS, Activation, Layers, flatten, pad, unflatten, unpad
from ecppo.kernels.rows import Rows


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
    """A stack of float32 perceptrons with a hidden layer, and its loss."""

    state: TaskState
    activation: Activation
    inputs: Named
    """The loss's tables and rates, as csrc/update/handler.cc reads them. None is left out."""
    metrics: Sequence[str]
    """The names of the means that the kernel gives for such a loss."""


def fused_update(
    tasks: Sequence[KernelTask],
    adam_count: jax.Array,
    store: Rows,
    samples: int,
    orders: jax.Array,
    rates: Mapping[str, ArrayLike],
) -> tuple[list[TaskState], jax.Array, dict[str, jax.Array]]:
    """Take one step of Adam on the sum of the tasks' losses for each minibatch.

    Args:
        tasks: what to train.
        adam_count: the steps that Adam has taken.
        store: packed observations.
        samples: the number of rows in each table, which are the store's first.
        orders: row numbers, [minibatches, samples in each].
        rates: learning_rate, adam_eps, max_grad_norm and kl_limit.

    Returns:
        The tasks' states and Adam's count after the last step, and the means of the losses'
        metrics, with the number of steps taken as "optimizer_steps".
    """
    inputs = float_scalars(**rates)
    inputs |= {"samples": np.int32(samples), "orders": orders.astype(jnp.int32)}
    changing: Named = {"adam_count": adam_count}
    metrics = ["optimizer_steps"]
    for number, task in enumerate(tasks):
        own = task.inputs | {"activation": np.int32(ACTIVATIONS.index(task.activation))}
        inputs |= {f"{number}/{name}": value for name, value in own.items() if value is not None}
        changing |= _named(f"{number}/", task.state)
        metrics += [f"{number}/{name}" for name in task.metrics]
    results = call_by_name("ecppo_update", store, inputs, changing, metrics)
    states = [_state(f"{number}/", results, task.state) for number, task in enumerate(tasks)]
    means = {name.rpartition("/")[2]: results[name] for name in metrics}
    return states, results["adam_count"], means


def _named(prefix: str, state: TaskState) -> Named:
    named: Named = {}
    for field, part in state._asdict().items():
        name = prefix + field
        if isinstance(part, Parameters):
            named |= {f"{name}/{n}": array for n, array in enumerate(flatten(pad(part.layers)))}
            named[f"{name}/log_std"] = part.log_std
        else:
            named[name] = part
    return {name: array for name, array in named.items() if array is not None}


def _state(prefix: str, named: Named, like: TaskState) -> TaskState:
    """The inverse of `_named`."""

    def part(name: str, old: Any) -> Any:
        if not isinstance(old, Parameters):
            return named.get(name)
        layers = unflatten([named[f"{name}/{n}"] for n in range(2 * len(old.layers))])
        return Parameters(unpad(layers, old.layers), named.get(f"{name}/log_std"))

    return TaskState(*(part(prefix + field, old) for field, old in like._asdict().items()))
