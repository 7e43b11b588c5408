"""This module calls the CPU kernel for `networks.torso`, and names its arrays for the kernels."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ecppo.kernels.named import Named, call_by_name
from ecppo.kernels.perceptron import padding


class TorsoInputs(NamedTuple):
    """In a torso's inputs, row t·N + n is step t of sequence n."""

    others: jax.Array
    """These features [rows, any] are not part of the image."""
    images: jax.Array | None = None
    """Images [rows, height, width, channels] are float32, or bytes that are scaled to [0, 1]."""
    windows: Any = None
    """Each convolution has a size and a stride, in int32 [layers, 2]."""
    memories: jax.Array | None = None
    """These are the recurrent states [N, size] before the first step."""
    ends: jax.Array | None = None
    """This marks the steps [T, N] after which the recurrent state is reset."""

    def named(self) -> Named:
        named = self._asdict() | {"others": self.others.astype(jnp.float32)}
        if self.images is not None and self.images.dtype == jnp.uint8:
            named["image_bytes"] = named.pop("images")
        if self.memories is not None:
            named["memories"] = _pad_gates(self.memories, 1)
        return {name: array for name, array in named.items() if array is not None}

    @property
    def extra_features(self) -> int:
        """Count the zeros that pad the recurrent state to whole SIMD vectors."""
        return 0 if self.memories is None else padding(self.memories.shape[1])


def computed_features(params: Any, inputs: TorsoInputs) -> jax.Array:
    """Concatenate the encoded images and recurrent states, differentiably in `params` only."""
    computed = _computed(named_params("torso", params), inputs.named())
    return computed[:, : computed.shape[1] - inputs.extra_features]


def named_params(prefix: str, params: Any) -> Named:
    """Name and pad the parameters as csrc/torso/reading.h expects them."""
    layers = [
        layer | {"kernel": layer["kernel"].reshape(-1, len(layer["bias"]))}
        for layer in params["encoder"] or []
    ]
    if params["memory"] is not None:
        gru = {name: _pad_gates(array, 3) for name, array in params["memory"].items()}
        square = jnp.pad(gru["recurrent"], ((0, padding(len(gru["recurrent"]))), (0, 0)))
        layers += [{"kernel": gru["input"], "bias": gru["bias"]}, {"kernel": square}]
    return {
        f"{prefix}/{number}/{name}": array
        for number, layer in enumerate(layers)
        for name, array in layer.items()
    }


def params_from(prefix: str, named: Named, like: Any) -> Any:
    """Invert `named_params` by its transpose, since it only moves numbers."""
    wanted = {name: array for name, array in named.items() if name.startswith(f"{prefix}/")}
    return jax.linear_transpose(lambda params: named_params(prefix, params), like)(wanted)[0]


def _pad_gates(array: jax.Array, gates: int) -> jax.Array:
    """Widen each of the `gates` that lie side by side. The added units stay at zero."""
    if not (extra := padding(array.shape[-1] // gates)):
        return array
    apart = array.reshape(*array.shape[:-1], gates, -1)
    return jnp.pad(apart, [(0, 0)] * array.ndim + [(0, extra)]).reshape(*array.shape[:-1], -1)


@jax.custom_vjp
def _computed(params: Named, inputs: Named) -> jax.Array:
    width = len(params[f"torso/{len(inputs['windows'])}/bias"]) if "windows" in inputs else 0
    width += inputs["memories"].shape[1] if "memories" in inputs else 0
    shapes = {"computed": (len(inputs["others"]), width)}
    return call_by_name("ecppo_torso_forward", params | inputs, outputs=shapes)["computed"]


def _vjp_backward(residuals: tuple[Named, Named], cotangents: jax.Array) -> tuple[Named, None]:
    params, inputs = residuals
    shapes = {name.replace("torso", "gradient"): array.shape for name, array in params.items()}
    given = params | inputs | {"cotangents": cotangents}
    gradients = call_by_name("ecppo_torso_backward", given, outputs=shapes)
    return dict(zip(params, gradients.values(), strict=True)), None


_computed.defvjp(lambda *given: (_computed(*given), given), _vjp_backward)
