"""gymnax's MNIST bandit, reading its digits from a folder of the user's choice."""

import http.client
import io
import math
import struct
import urllib.request
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from gymnax.environments.bsuite import mnist
from xopen import xopen

from ecppo.errors import UsageError
from ecppo.files import cache_folder, write_atomically

MIRROR = "https://storage.googleapis.com/cvdf-datasets/mnist/"
IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
_TIMEOUT_SECONDS = 5


class MNISTBandit(mnist.MNISTBandit):
    """Without `data_dir`, the training set is downloaded once into the cache folder.

    `signed_pixels` reads bytes as int8, so that 255 becomes -1/255, as gymnax and the paper do.
    """

    def __init__(
        self, data_dir: str | None = None, fraction: float = 1.0, signed_pixels: bool = False
    ) -> None:
        # The parent's constructor is not called: all it does is download.
        folder = cache_folder() / "mnist" if data_dir is None else Path(data_dir).expanduser()
        images = _read_idx(_locate(folder, IMAGES, download=data_dir is None), dimensions=3)
        labels = _read_idx(_locate(folder, LABELS, download=data_dir is None), dimensions=1)
        if len(images) != len(labels) or labels.max(initial=0) > 9:
            raise UsageError(f"{folder} must hold one label from 0 to 9 for each image.")
        self.num_data = int(fraction * len(labels))
        if not 0 < self.num_data <= len(labels):
            raise UsageError(f"fraction must be at most 1 and leave an image, not {fraction}.")
        self.image_shape = images.shape[1:]
        self.images = jnp.asarray(images[: self.num_data].view("i1" if signed_pixels else "u1"))
        self.labels = jnp.asarray(labels[: self.num_data])


def _locate(folder: Path, name: str, *, download: bool) -> Path:
    packed = folder / f"{name}.gz"
    for path in (packed, folder / name):
        if path.is_file():
            return path
    problem = f"{packed} is missing"
    if download:
        try:
            with urllib.request.urlopen(MIRROR + packed.name, timeout=_TIMEOUT_SECONDS) as reply:
                content = reply.read()
            folder.mkdir(parents=True, exist_ok=True)
            with write_atomically(packed) as file:
                file.write(content)
            return packed
        except (OSError, http.client.HTTPException) as error:
            problem += f", and downloading it failed ({error})"
    raise UsageError(
        f"{problem}. Put {IMAGES}.gz and {LABELS}.gz from {MIRROR} into {folder}, or name their "
        "folder with --env-args data_dir=FOLDER."
    )


def _read_idx(path: Path, dimensions: int) -> np.ndarray:
    # Without its name, which may mislead: browsers often unpack a download but keep the ".gz".
    stored = io.BytesIO(path.read_bytes())
    try:
        with xopen(stored, "rb", threads=0) as file:
            content = file.read()
        magic, *shape = struct.unpack_from(f">{dimensions + 1}I", content)
        values = np.frombuffer(content, np.uint8, offset=4 * (dimensions + 1))
        if magic == 0x800 + dimensions and len(values) == math.prod(shape):
            return values.reshape(shape)
    except Exception:  # Each decompressor has errors of its own.
        pass
    raise UsageError(f"{path} is cut short or is not an MNIST (IDX) file; fetch it again.")
