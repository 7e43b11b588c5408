"""Times the encoder of Atari's frames in the kernel, in plain JAX, and on XLA's own convolutions.

Prints milliseconds for a forward and backward pass of 256 frames. Needs ecppo[envpool].
"""

import functools
import timeit
from collections.abc import Callable
from typing import Any

import envpool
import jax
import jax.numpy as jnp
import numpy as np

from ecppo.core.distributions import Categorical
from ecppo.envs.base import EnvOptions
from ecppo.kernels.backend import choose
from ecppo.networks.convolutional import Convolutional
from ecppo.networks.torso import Torso

FRAMES, SHAPE, STRIDES = 256, (4, 84, 84), (4, 2, 1)
LIBRARIES: dict[str, dict[str, Any]] = {
    "default": {},
    "YNNPACK": {
        "xla_cpu_experimental_ynn_fusion_type": (
            "LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION,LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
        )
    },
    "oneDNN": {"xla_cpu_use_onednn": True, "xla_cpu_experimental_onednn_custom_call": True},
}


def pong_frames(rng: np.random.Generator) -> np.ndarray:
    env = envpool.make_gymnasium("Pong-v5", num_envs=8)
    env.reset()
    return np.concatenate([env.step(rng.integers(6, size=8))[0] for _ in range(128)][::4])


def on_xla(layout: str, params: Any, rows: jax.Array) -> jax.Array:
    *layers, dense = params["encoder"]
    channels = layout.index("C")
    hidden = jnp.moveaxis(rows.reshape(-1, *SHAPE), 1, channels) / 255
    for layer, stride in zip(layers, STRIDES, strict=True):
        sums = jax.lax.conv_general_dilated(
            hidden, layer["kernel"], (stride, stride), "VALID", None, None, (layout, "HWIO", layout)
        )
        hidden = jax.nn.relu(sums + layer["bias"].reshape(-1, *[1] * (3 - channels)))
    return jax.nn.relu(hidden.reshape(len(rows), -1) @ dense["kernel"] + dense["bias"])


def main() -> None:
    choose("network", "native")
    rng = np.random.default_rng(0)
    inputs = pong_frames(rng), rng.integers(256, size=(FRAMES, *SHAPE), dtype=np.uint8)
    spaces = EnvOptions(keep_bytes=True).describe(inputs[0][0], None, Categorical(6))
    torso = Torso(spaces.features, Convolutional(spaces), 0)
    params = torso.init(jax.random.key(0))

    def row(name: str, encode: Callable[..., jax.Array], options: dict[str, Any]) -> None:
        gradient = jax.jit(jax.grad(lambda params, rows: jnp.sum(encode(params, rows) ** 2)))
        batches = [jnp.asarray(frames.reshape(FRAMES, -1)) for frames in inputs]
        compiled = gradient.lower(params, batches[0]).compile(options)

        def run(rows: jax.Array) -> None:
            jax.block_until_ready(compiled(params, rows))

        times = (timeit.repeat(functools.partial(run, b), number=1, repeat=3) for b in batches)
        print(f"| {name} |", *(f"{1e3 * np.median(each):.0f} |" for each in times), flush=True)

    print("| Program | Pong | Noise |\n|---|---|---|")
    row("The kernel", functools.partial(torso.encode, native=True), {})
    row("Plain JAX, as products of patches", torso.encode, {})
    for layout in ("NHWC", "NCHW"):
        for library, options in LIBRARIES.items():
            row(
                f"XLA's convolution, {layout}, {library}",
                functools.partial(on_xla, layout),
                options,
            )


if __name__ == "__main__":
    main()
