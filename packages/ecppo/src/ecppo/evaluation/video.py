"""Records one episode."""

import functools
import importlib.util
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ecppo.agents.base import Agent
from ecppo.envs.base import Environment
from ecppo.errors import UsageError
from ecppo.evaluation.episodes import advance, begin, evaluation_key

MAX_FRAMES = 3000
_FRAMES_PER_SECOND = 30
# H.264 in its usual colour format needs even sides.
_WRITERS: dict[str, dict[str, Any]] = {
    ".mp4": {"fps": _FRAMES_PER_SECOND, "macro_block_size": 2, "ffmpeg_log_level": "error"},
    ".gif": {"duration": 1000 / _FRAMES_PER_SECOND, "loop": 0},
}


def require_writable(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise UsageError(f"cannot tell the video format of {path}; end it in .mp4 or .gif.")
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no folder {path.parent}.")
    if not all(map(importlib.util.find_spec, ("imageio", "imageio_ffmpeg"))):
        raise UsageError("a video needs ecppo's video extra: pip install imageio imageio-ffmpeg")


def record(
    path: Path, env: Environment, agent: Agent, weights: Any, seed: int, *, greedy: bool
) -> None:
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:  # So a failure loses nothing.
            draft = Path(scratch) / f"video{path.suffix.lower()}"
            _encode(draft, _frames(env, agent, weights, seed, greedy))
            draft.replace(path)
    except OSError as error:
        cause = error.strerror or "ffmpeg stopped early, as it does on a full disk"
        raise UsageError(f"cannot write {path}: {cause}.") from error


def _encode(path: Path, frames: Iterator[np.ndarray]) -> None:
    import imageio.v2 as imageio
    from imageio_ffmpeg import count_frames_and_secs

    count = 0
    with imageio.get_writer(path, **_WRITERS[path.suffix]) as writer:
        for frame in frames:
            writer.append_data(frame)  # type: ignore[attr-defined]
            count += 1
    if path.suffix == ".mp4":  # imageio does not report that ffmpeg failed on the last frames.
        try:
            is_whole = count_frames_and_secs(str(path))[0] == count
        except RuntimeError:
            is_whole = False
        if not is_whole:
            raise OSError


def _frames(
    env: Environment, agent: Agent, weights: Any, seed: int, greedy: bool
) -> Iterator[np.ndarray]:
    play = jax.jit(functools.partial(begin, env, agent, env.fixed_size or 1))(evaluation_key(seed))
    step_once = jax.jit(functools.partial(advance, env, agent, greedy))
    for _ in range(MAX_FRAMES):
        jax.block_until_ready(play)
        env.raise_pending()
        yield env.render(play.env)
        play, step, *_ = step_once(weights, play)
        if step.score.over[0]:
            env.raise_pending()
            return
    warnings.warn(f"The video ends after {MAX_FRAMES:,} steps, before its episode.", stacklevel=1)
