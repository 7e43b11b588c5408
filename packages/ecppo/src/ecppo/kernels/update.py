"""One call of the kernel in csrc/update takes all minibatch steps of an update.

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


class TermState(NamedTuple):
    """The kernel updates this state of one loss term. `mean` and `variance` are Adam's."""

    parameters: Parameters
    mean: Parameters
    variance: Parameters
    curvature: Parameters | None = None
    """A Laplace critic keeps its running Gauss-Newton diagonal here."""
    curvature_mass: jax.Array | None = None
    curvature_steps: jax.Array | None = None


class KernelTerm(NamedTuple):
    """A loss term for the kernel is a stack of float32 perceptrons and their loss."""

    state: TermState
    activation: Activation
    inputs: Named
    """These are the loss's arrays and hyperparameters for csrc/update/handler.cc, or None."""
    metrics: Sequence[str]
    """The kernel returns the means of these metrics."""


class KernelTorso(NamedTuple):
    """Every term's network reads this torso's features, and trains it."""

    state: Sequence[Any]
    """The state holds the parameters, and Adam's mean and variance."""
    inputs: TorsoInputs
    sequences: jax.Array | None
    """For a recurrent torso, these are the environments in each minibatch."""


_TORSO_STATE = ("torso/parameters", "torso/mean", "torso/variance")


def fused_update(
    terms: Sequence[KernelTerm],
    adam_count: jax.Array,
    source: Rows | KernelTorso,
    samples: int,
    orders: jax.Array,
    hyperparameters: Mapping[str, ArrayLike],
) -> tuple[list[TermState], list[Any], jax.Array, dict[str, jax.Array]]:
    """Take one step of Adam on the sum of the loss terms for each minibatch.

    Args:
        terms: what to train.
        adam_count: the steps that Adam has taken.
        source: packed observations, or a torso with its inputs.
        samples: the number of rows in each table, which are the source's first.
        orders: row numbers, [minibatches, samples in each].
        hyperparameters: learning_rate, adam_eps, max_grad_norm and kl_limit.

    Returns:
        The terms' states, any torso's, and Adam's count after the last step, and the means of the
        losses' metrics, with the number of steps taken as "optimizer_steps".
    """
    inputs = float_scalars(**hyperparameters)
    inputs |= {"samples": np.int32(samples), "orders": orders.astype(jnp.int32)}
    in_place: Named = {"adam_count": adam_count}
    metrics = ["optimizer_steps"]
    extra_inputs, torso = 0, {}
    if isinstance(source, KernelTorso):
        extra_inputs = source.inputs.extra_features
        torso = dict(zip(_TORSO_STATE, source.state, strict=True))
        inputs |= source.inputs.named() | {"sequences": source.sequences}
    else:
        inputs |= dict(zip(("store_index", "store_entries"), source, strict=True))
    for name, params in torso.items():
        in_place |= named_params(name, params)
    for number, term in enumerate(terms):
        layout = np.array(layout_of(term.state.parameters.layers, term.activation), np.int32)
        inputs |= {f"{number}/{name}": v for name, v in (term.inputs | {"layout": layout}).items()}
        in_place |= _named(f"{number}/", term.state, extra_inputs)
        metrics += [f"{number}/{name}" for name in term.metrics]
    inputs = {name: value for name, value in inputs.items() if value is not None}
    results = call_by_name("ecppo_update", inputs, in_place, dict.fromkeys(metrics, ()))
    states = [_state(f"{number}/", results, term.state) for number, term in enumerate(terms)]
    torso_state = [params_from(name, results, like) for name, like in torso.items()]
    means = {name.rpartition("/")[2]: results[name] for name in metrics}
    return states, torso_state, results["adam_count"], means


def _named(prefix: str, state: TermState, extra_inputs: int) -> Named:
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


def _state(prefix: str, named: Named, like: TermState) -> TermState:
    """Invert `_named`."""

    def part(name: str, old: Any) -> Any:
        if not isinstance(old, Parameters):
            return named.get(name)
        arrays = [named[f"{name}/{n}"] for n in range(len(flatten(old.layers)))]
        layers = unflatten(arrays, old.layers)
        return Parameters(unpad(layers, old.layers), named.get(f"{name}/log_std"))

    return TermState(*(part(prefix + field, old) for field, old in like._asdict().items()))
