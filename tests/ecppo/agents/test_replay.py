"""The replay buffer against a plain loop over the transitions that it was given."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ecppo.core.arrays import to_arrays
from ecppo.core.moments import Moments
from ecppo.core.ring import Ring
from ecppo.errors import UsageError
from ecppo.learning.replay import Replay, Row
from ecppo.learning.return_scale import ReturnScale, RunningReturns
from ecppo.learning.transitions import Transitions
from ecppo.store.segments import Segments

T, N, GAMMA = 7, 3, 0.9


def rollouts(rng, count, with_resets):
    """Each observation is a number of its own, so a row can be traced to its step."""
    terminated, truncated = rng.random((2, count * T, N)) < 0.15
    idle = np.zeros_like(terminated)
    for time in range(1, count * T) if with_resets else ():
        idle[time] = terminated[time - 1] | truncated[time - 1]
        terminated[time] &= ~idle[time]
        truncated[time] &= ~idle[time]
    seen = np.arange(count * T * N, dtype=np.float32).reshape(-1, N)
    following = np.where((terminated | truncated) & (not with_resets), -seen - 1, seen + N)
    rewards = np.float32(rng.normal(size=seen.shape))
    return Transitions(
        seen, None, np.int32(seen), rewards, terminated, truncated, following, None, idle, None
    )


def plain_backup(steps, time, env, n):
    total, discount = 0.0, 1.0
    for t in range(time, time + n):
        total, discount = total + discount * float(steps.rewards[t, env]), discount * GAMMA
        if steps.terminated[t, env]:
            return total, 0.0, None
        if steps.truncated[t, env] or (t + 1) % T == 0:
            break
    return total, discount, steps.next_observations[t, env]


@pytest.mark.parametrize("with_resets", [False, True])
@pytest.mark.parametrize(("size", "n"), [(1000, 1), (1000, 4), (41, 3), (17, 9)])
def test_n_step_returns_cross_no_end_reset_or_seam(size, n, with_resets):
    steps, replay = rollouts(np.random.default_rng(size + n), 12, with_resets), Replay(size)
    zero, no = jnp.float32(0), jnp.bool_(False)
    ring, add = (
        replay.start(Row(zero, None, jnp.int32(0), zero, no, no), T * N),
        jax.jit(replay.add),
    )

    @jax.jit
    def drawn(ring):
        places = replay.draw(ring, jax.random.key(0), (4000,))
        return places, replay.backup(ring, places, n, GAMMA, jnp.inf)

    for start in range(0, 12 * T, T):
        ring = add(ring, jax.tree.map(lambda x, at=start: x[at : at + T], steps))
        (places, backup), rows = jax.device_get((drawn(ring), ring.rows))
        _, firsts = np.unique(places, return_index=True)
        assert len(firsts) == min(size, ring.written)
        met = set()
        for k in firsts[rows.is_transition[places[firsts]]]:
            time, env = divmod(int(rows.observation[places[k]]), N)
            assert rows.action[places[k]] == steps.actions[time, env]
            total, discount, following = plain_backup(steps, time, env, n)
            assert backup.returns[k] == pytest.approx(total, abs=1e-5)
            assert backup.discounts[k] == pytest.approx(discount)
            assert following in (None, rows.observation[backup.next_rows[k]])
            met.add((time, env))
        real = set(map(tuple, np.argwhere(~steps.idle[: start + T])))
        assert met == real if size == 1000 else met <= real
    assert ring.written > ring.capacity or size == 1000


@pytest.mark.parametrize("favour_recent", [False, True])
def test_a_rows_chance_is_flat_or_rises_linearly_with_its_number(favour_recent):
    zero, no, replay = jnp.float32(0), jnp.bool_(False), Replay(10)
    ring = replay.start(Row(zero, None, zero, zero, no, no), 2)._replace(written=jnp.int32(33))
    places = replay.draw(ring, jax.random.key(0), (100_000,), favour_recent=favour_recent)
    shares = np.bincount(places)[np.arange(23, 33) % ring.capacity] / len(places)
    wanted = (2 * np.arange(10) + 1) / 100 if favour_recent else 0.1
    np.testing.assert_allclose(shares, wanted, atol=0.005)


def test_a_step_whose_next_mask_is_unknown_only_closes_its_trajectory():
    seen, no = np.float32([[0], [1], [2]]), np.zeros((3, 1), bool)
    masks, known = np.ones((3, 1, 2), bool), np.array([1, 0, 1], bool)[:, None, None]
    cut_off = ~known[..., 0]
    steps = Transitions(
        seen, masks, np.int32(no), seen, no, cut_off, seen + 1, masks & known, None, None
    )
    replay = Replay(8)
    row = Row(seen[0, 0], masks[0, 0], np.int32(0), seen[0, 0], no[0, 0], no[0, 0])
    ring = replay.add(replay.start(row, 3), steps)
    assert ring.written == 4 and ring.rows.observation[:4].tolist() == [0, 1, 2, 3]
    assert ring.rows.is_transition[:4].tolist() == [True, False, True, False]


def scale_after(rewards, ends):
    def add(carry, rollout):
        return carry[0].add(carry[1], *rollout, GAMMA), None

    return jax.lax.scan(add, (ReturnScale.start(), RunningReturns.start(N)), (rewards, ends))[0][0]


@pytest.mark.parametrize("size", [1e-6, 1.0, 1e25])
def test_the_unit_is_the_deviation_of_the_running_return(size):
    rng = np.random.default_rng(0)
    rewards, ends = size * rng.uniform(-1, 1, (40 * T, N)), rng.random((40 * T, N)) < 0.1
    running, returns = np.zeros(N), []
    for reward, end in zip(rewards, ends, strict=True):
        returns.append(GAMMA * running + reward)
        running = returns[-1] * ~end
    scale = scale_after(np.float32(rewards).reshape(40, T, N), ends.reshape(40, T, N))
    assert scale.unit == pytest.approx(max(np.std(returns), np.abs(returns).max() / 5), rel=1e-4)


@pytest.mark.parametrize("rollout", [0, 20])
def test_one_huge_reward_leaves_the_unit_alone(rollout):
    rewards = np.float32(np.random.default_rng(0).random((40, T, N)) < 0.5)
    rewards[rollout, 3, 0] = 1e4
    scale = scale_after(rewards, np.ones((40, T, N), bool))
    assert scale.unit == pytest.approx(0.5, rel=0.01) and scale.reward_limit == 10


def test_segments_are_written_once_and_give_back_the_ring(tmp_path):
    width, capacity = 2**17, 50  # So a segment has 8 rows.
    ring, segments, stamps = (
        Ring.start({"x": np.zeros(width, "f4")}, capacity),
        Segments(tmp_path),
        {},
    )
    checkpoints = []
    for count in (3, 13, 1, 70, 9, 22):
        numbers = np.float32(int(ring.written) + np.arange(count))
        for number in numbers:
            ring = ring.append({"x": np.full((1, width), number)}, np.ones(1, bool))
        stacked = jax.tree.map(lambda x: x[None], ring)
        checkpoints.append(
            (segments.save("0.0", stacked, 0), int(ring.written), to_arrays(ring.rows))
        )
        segments.prune()
        assert len(checkpoints[-1][0]["rings/0.0/tail/x"]) == ring.written % 8
        for path in tmp_path.glob("replay/*"):
            assert stamps.setdefault(path, path.stat().st_ino) == path.stat().st_ino
        for arrays, written, rows in checkpoints[-2:]:
            loaded = Segments(tmp_path).load("0.0", arrays, stacked.rows, written)
            np.testing.assert_array_equal(loaded["x"], rows["x"])
    kept = sorted(tmp_path.glob("replay/0.0-1?-*"))
    assert len(list(tmp_path.glob("replay/*"))) == 9 < len(stamps)
    kept[0].write_bytes(kept[0].read_bytes()[:-99])
    with pytest.raises(UsageError, match="missing or damaged, and holds a part of the replay"):
        Segments(tmp_path).load("0.0", arrays, stacked.rows, written)


def test_a_feature_that_is_mostly_zero_is_scaled_by_its_other_values():
    rng = np.random.default_rng(0)
    rows = np.float32(rng.choice([-30, 30], (200, 50, 2)))
    rows[..., 1] *= rng.random((200, 50)) < 0.01
    rows[:20, :, 1] = 0  # It first occurs late.
    moments, _ = jax.lax.scan(
        lambda moments, batch: (moments.add(batch), None),
        Moments.start((2,), spare_binary=True, spare_rare=True),
        rows,
    )
    np.testing.assert_allclose(moments.standardise(np.float32([30, 30])), [1, 1], atol=0.1)
