"""Simulated logs whose loggers prefer good actions, in tasks whose true values are known."""

from collections.abc import Callable, Mapping
from functools import cache
from importlib.metadata import distribution
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from ebo_tabular import Transitions
from ebo_theory import gymnasium_mdp

# From the states, actions and next states of rows to their rewards.
Rewards = Callable[[np.random.Generator, NDArray, NDArray, NDArray], NDArray]


class Truth(NamedTuple):
    optimal: NDArray  # Q*
    logger: float  # its value from the start
    values: dict[str, float]  # the policies'
    value_range: tuple[float, float]  # of the Q-values of all those


class World(NamedTuple):
    """An MDP, how it is logged, and the policies [S, A] to value."""

    transitions: NDArray  # [S, A, S + 1], where the last outcome ends the episode
    rewards: NDArray
    gamma: float
    start: NDArray
    steps: int  # after which the log cuts an episode off
    logger: NDArray
    policies: Mapping[str, NDArray | None]  # None stands for the best that a log supports
    draw_rewards: Rewards | None = None  # by default a row pays its pair's mean
    draw_rows: Callable[..., tuple[NDArray, NDArray]] | None = None  # rewards and next states

    def q_values(self, policy: NDArray) -> NDArray:
        successors = self.gamma * self.transitions[..., :-1]
        system = np.eye(len(policy)) - np.einsum("sa,sat->st", policy, successors)
        return self.rewards + successors @ np.linalg.solve(system, (policy * self.rewards).sum(1))

    def values(self, policy: NDArray) -> NDArray:
        return (policy * self.q_values(policy)).sum(axis=1)

    def optimal_q(self) -> NDArray:
        q = self.q_values(np.full(self.rewards.shape, 1 / self.rewards.shape[1]))
        while not np.allclose(q, better := self.q_values(greedy(q)), rtol=0, atol=1e-10):
            q = better
        return better

    def truth(self) -> Truth:
        given = {name: policy for name, policy in self.policies.items() if policy is not None}
        values = {name: self.start @ self.values(policy) for name, policy in given.items()}
        optimal, logger = self.optimal_q(), self.start @ self.values(self.logger)
        lowest = min(self.q_values(policy).min() for policy in (self.logger, *given.values()))
        return Truth(optimal, logger, values, (lowest, optimal.max()))


def greedy(q: NDArray) -> NDArray:
    return np.eye(q.shape[1])[q.argmax(axis=1)]


def explore(policy: NDArray, epsilon: float) -> NDArray:
    return (1 - epsilon) * policy + epsilon / policy.shape[1]


def pick(rng: np.random.Generator, laws: NDArray) -> NDArray:
    return (laws.cumsum(axis=1)[:, :-1] < rng.random((len(laws), 1))).sum(axis=1)


def simulate(world: World, rows: int, rng: np.random.Generator) -> Transitions:
    """Whole episodes, one after another. As in a file, only the labels that occur are known."""
    end, parts, total = len(world.start), [], 0
    while total < rows:
        state = rng.choice(end, max(rows // world.steps, 100), p=world.start)
        episode = total + np.arange(len(state))
        for _ in range(world.steps):
            action = pick(rng, world.logger[state])
            if world.draw_rows:
                reward, after = world.draw_rows(rng, state, action)
            else:
                reward, after = (
                    world.rewards[state, action],
                    pick(rng, world.transitions[state, action]),
                )
            if world.draw_rewards:
                reward = world.draw_rewards(rng, state, action, after)
            parts.append((episode, state, action, reward, after))
            total += len(state)
            episode, state = episode[after < end], after[after < end]
            if not len(state):
                break
    episode, *columns = map(np.concatenate, zip(*parts, strict=True))
    state, action, reward, after = (x[np.argsort(episode, kind="stable")[:rows]] for x in columns)
    states, actions = np.union1d(state, after[after < end]), np.unique(action)
    return Transitions(
        states=tuple(map(str, states)),
        actions=tuple(map(str, actions)),
        state=states.searchsorted(state),
        action=actions.searchsorted(action),
        reward=reward,
        next_state=np.where(after < end, states.searchsorted(after), -1),
    )


SHOP_STATES = np.array(list(product(range(13), range(5), range(2))))  # stock, on its way, weekend


def shop_day(state: NDArray, order: NDArray, demand: NDArray) -> tuple[NDArray, NDArray]:
    """The profit, and the next state if no weekend follows."""
    stock, on_its_way = SHOP_STATES[state, 0], SHOP_STATES[state, 1]
    sold = np.minimum(stock, demand)
    profit = 5 * sold - 3 * order - 0.2 * (stock - sold)
    return profit, 10 * np.minimum(12, stock - sold + on_its_way) + 2 * order


@cache
def shop() -> World:
    """An order arrives a day late. The logger keeps too little stock."""
    state, order, demand = np.indices((130, 5, 40))
    chance = stats.poisson.pmf(demand, 2 + SHOP_STATES[state, 2])
    profit, after = shop_day(state, order, demand)
    transitions = np.zeros((130, 5, 131))
    for weekend, share in enumerate((0.7, 0.3)):
        np.add.at(transitions, (state, order, after + weekend), share * chance)

    def draw_rows(rng: np.random.Generator, state: NDArray, order: NDArray) -> tuple:
        profit, after = shop_day(state, order, rng.poisson(2 + SHOP_STATES[state, 2]))
        return profit, after + (rng.random(len(state)) < 0.3)

    def up_to(level: int) -> NDArray:
        return np.eye(5)[np.clip(level - SHOP_STATES[:, :2].sum(axis=1), 0, 4)]

    policies = {f"up to {level}": up_to(level) for level in (6, 8, 12)}
    rewards, start = (chance * profit).sum(axis=-1), np.eye(130)[44]
    logger = explore(up_to(5), 0.3)
    return World(transitions, rewards, 0.95, start, 50, logger, policies, draw_rows=draw_rows)


def clicks(rng: np.random.Generator) -> World:
    """3 slots and 34 items, shown in proportion to the square of their click rates."""
    rates = 0.005 * rng.lognormal(-(0.4**2) / 2, 0.4, (3, 34))
    logger = rates**2 / (rates**2).sum(axis=1, keepdims=True)
    ends, uniform = np.tile(np.eye(4)[3], (3, 34, 1)), np.full((3, 34), 1 / 34)
    world = World(ends, rates, 0, np.full(3, 1 / 3), 1, logger, {"uniform": uniform})
    return world._replace(
        draw_rewards=lambda rng, s, a, _: 1.0 * (rng.random(len(s)) < rates[s, a])
    )


def skilled(
    transitions: NDArray, rewards: NDArray, gamma: float, start: NDArray, steps: int, epsilon: float
) -> World:
    """The logger is optimal, but for a share of random actions."""
    world = World(transitions, rewards, gamma, start, steps, np.empty(0), {})
    best = greedy(world.optimal_q())
    policies = {"optimal": best, "half random": explore(best, 0.5)}
    return world._replace(logger=explore(best, epsilon), policies=policies)


@cache
def river_swim() -> World:
    left = np.eye(7)[[0, 0, 1, 2, 3, 4]]
    right = 0.05 * np.eye(6, 7, -1) + 0.6 * np.eye(6, 7) + 0.35 * np.eye(6, 7, 1)
    right[0, :2], right[-1, -3:] = (0.4, 0.6), (0.4, 0.6, 0)
    rewards = np.zeros((6, 2))
    rewards[0, 0], rewards[-1, 1] = 0.005, 1
    return skilled(np.stack([left, right], axis=1), rewards, 0.95, np.eye(6)[0], 50, 0.2)


def toy_text(name: str, steps: int) -> World:
    mdp = gymnasium_mdp(name, 0.99)
    assert mdp.start is not None
    return skilled(mdp.transitions[:-1], mdp.rewards[:-1], 0.99, mdp.start[:-1], steps, 0.2)


@cache
def frozen_lake() -> World:
    """Only state 14 borders the goal, and no hole, so each end from there pays 1."""
    return toy_text("FrozenLake-v1", 100)._replace(
        draw_rewards=lambda rng, state, action, after: 1.0 * ((state == 14) & (after == 16))
    )


@cache
def taxi() -> World:
    return toy_text("Taxi-v4", 200)


@cache
def queue() -> World:
    """Up to 20 jobs wait at a cost, and faster service costs more. Long queues are rarely seen."""
    length, speeds = np.arange(21), np.array([0.3, 0.5, 0.8])
    transitions = np.zeros((21, 3, 22))
    for arrived, served in product((0, 1), repeat=2):
        chance = (0.45 if arrived else 0.55) * (speeds if served else 1 - speeds)
        transitions[length, :, np.minimum(np.maximum(length - served, 0) + arrived, 20)] += chance
    rewards = -0.2 * length[:, None] - np.array([0, 0.5, 2])
    world = skilled(transitions, rewards, 0.95, np.eye(21)[0], 100, 0.2)
    policies = {"optimal": world.policies["optimal"], "always slow": np.eye(3)[0 * length]}
    return world._replace(policies=policies)


@cache
def icu_sepsis() -> World:
    """Choudhary, Gupta and Thomas's MDP, estimated from MIMIC-III. The clinicians' policy logs."""
    path = distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz")
    with np.load(str(path)) as arrays:
        laws, start, logger = (arrays[name][:713] for name in ("tx_mat", "d_0", "expert_policy"))
    ending, survival = laws[..., 713:].sum(axis=-1), laws[..., 714]
    transitions = np.dstack([laws[..., :713], ending])
    world = World(transitions, survival, 1, start, 500, logger, {})
    return world._replace(
        policies={"most usual action": greedy(logger), "optimal": greedy(world.optimal_q())},
        draw_rewards=lambda rng, s, a, after: (
            1.0 * ((after == 713) & (rng.random(len(s)) * ending[s, a] < survival[s, a]))
        ),
    )


@cache
def bus_engines() -> World:
    """Wear raises running costs and the chance of a rare, dear breakdown. The logger is wary."""
    wear = np.arange(30)
    breakdown = np.c_[0.0004 * wear**1.5, np.zeros(30)]
    transitions = np.zeros((30, 2, 31))
    for miles, chance in enumerate((0.35, 0.5, 0.15)):
        transitions[wear, 0, np.minimum(wear + miles, 29)] += chance
        transitions[:, 1, miles] += chance
    costs = np.c_[0.05 * wear, np.full(30, 12)]
    replacing = 1 / (1 + np.exp((14 - wear) / 2.5))
    logger = np.c_[1 - replacing, replacing]
    policies = {f"replace at {limit}": np.eye(2)[1 * (wear >= limit)] for limit in (8, 16)}
    world = World(transitions, -costs - 40 * breakdown, 0.97, np.eye(30)[0], 120, logger, policies)
    return world._replace(
        draw_rewards=lambda rng, s, a, _: -costs[s, a] - 40 * (rng.random(len(s)) < breakdown[s, a])
    )


@cache
def subscriptions() -> World:
    """Customers of 8 moods and 4 tenures leave in the end. The unhappy ones get most discounts."""
    mood, tenure = np.divmod(np.arange(32), 4)
    leaving = np.outer(0.3 * 0.75**mood * 0.85**tenure, [1, 0.75, 0.6])
    transitions = np.zeros((32, 3, 33))
    transitions[..., 32] = leaving
    for offer, change, older in product(range(3), (-1, 0, 1), (0, 1)):
        chance = (0.3 - 0.06 * offer, 0.5, 0.2 + 0.06 * offer)[change + 1] * (0.8, 0.2)[older]
        after = 4 * np.clip(mood + change, 0, 7) + np.minimum(tenure + older, 3)
        transitions[np.arange(32), offer, after] += chance * (1 - leaving[:, offer])
    rewards = np.outer(8 + mood, [1, 0.85, 0.6])
    logger = explore(np.eye(3)[np.digitize(-mood, [-3.5, -1.5])], 0.15)
    policies = {"no discounts": np.eye(3)[0 * mood], "small discounts": np.eye(3)[0 * mood + 1]}
    world = World(transitions, rewards, 1, (tenure == 0) / 8, 500, logger, policies)
    return world._replace(
        draw_rewards=lambda rng, s, a, _: rewards[s, a] * rng.lognormal(-0.125, 0.5, len(s))
    )


@cache
def battery() -> World:
    """A store of 0 to 7 units sells, waits or buys at 6 wandering prices. The logger is timid."""
    charge, level = np.divmod(np.arange(48), 6)
    moved = np.clip(charge[:, None] + [-1, 0, 1], 0, 7) - charge[:, None]
    transitions = np.zeros((48, 3, 49))
    for action, change in product(range(3), (-1, 0, 1)):
        after = 6 * (charge + moved[:, action]) + np.clip(level + change, 0, 5)
        transitions[np.arange(48), action, after] += 1 / 3
    rewards = -moved * (10 + 6 * level[:, None]) - abs(moved)

    def trade(buy_below: int, sell_above: int) -> NDArray:
        return np.eye(3)[1 + (level < buy_below) - (level > sell_above)]

    policies = {"bolder": trade(2, 3), "never waits": trade(3, 2)}
    world = World(
        transitions, rewards, 0.98, np.eye(48)[2], 96, explore(trade(1, 4), 0.1), policies
    )
    return world._replace(
        draw_rewards=lambda rng, s, a, _: rewards[s, a] * rng.normal(1, 0.1, len(s))
    )


@cache
def tutoring() -> World:
    """A pupil climbs 12 levels, or gives up. Hard tasks teach faster, and the logger shuns them."""
    level = np.arange(12)
    passing = np.outer(1 - level / 24, [0.25, 0.45, 0.6])
    quitting = np.outer(1 - level / 14, [0.004, 0.012, 0.04])
    transitions = np.zeros((12, 3, 13))
    transitions[level, :, level] = 1 - passing - quitting
    transitions[level, :, level + 1] = passing
    transitions[..., 12] += quitting
    graduating = passing * (level == 11)[:, None]
    logger = np.tile([0.75, 0.2, 0.05], (12, 1))
    policies = {"medium": np.eye(3)[0 * level + 1], "ever harder": np.eye(3)[level // 4]}
    world = World(transitions, 50 * graduating - 0.5, 1, np.eye(12)[0], 1000, logger, policies)

    def draw_rewards(rng: np.random.Generator, s: NDArray, a: NDArray, after: NDArray) -> NDArray:
        return (
            50 * (after == 12) * (rng.random(len(s)) * transitions[s, a, 12] < graduating[s, a])
            - 0.5
        )

    return world._replace(draw_rewards=draw_rewards)


@cache
def seat_pricing() -> World:
    """5 seats are sold over 10 days, at 4 prices. Late buyers pay more. The logger sells early."""
    days, seats = (x.ravel() + 1 for x in np.indices((10, 5)))
    prices = np.array([60, 90, 130, 200])
    selling = 0.9 * np.exp(-((prices / (170 - 8 * days[:, None])) ** 2))
    transitions = np.zeros((50, 4, 51))
    for sold, chance in enumerate((1 - selling, selling)):
        after = np.where((days > 1) & (seats > sold), np.arange(50) - 5 - sold, 50)
        transitions[np.arange(50), :, after] += chance

    def draw_rows(rng: np.random.Generator, state: NDArray, price: NDArray) -> tuple:
        sold = rng.random(len(state)) < selling[state, price]
        goes_on = (days[state] > 1) & (seats[state] > sold)
        return 1.0 * sold * prices[price], np.where(goes_on, state - 5 - sold, 50)

    logger = explore(np.eye(4)[np.digitize(days / seats, [2.5, 5])], 0.2)
    policies = {"always 90": np.eye(4)[0 * days + 1], "rising": np.eye(4)[1 + (days <= 4)]}
    rewards, start = selling * prices, np.eye(50)[49]
    return World(transitions, rewards, 1, start, 10, logger, policies, draw_rows=draw_rows)


@cache
def irrigation() -> World:
    """Soil of 12 moistures, in dry or wet spells. Pests thrive in mud. The logger overwaters."""
    moisture, is_wet = np.divmod(np.arange(24), 2)
    transitions = np.zeros((24, 3, 25))
    for water, rain, changes in product(range(3), (0, 1), (0, 1)):
        chance = abs(1 - rain - (0.1 + 0.5 * is_wet)) * (0.85, 0.15)[changes]
        after = 2 * np.clip(moisture - 1 + water + 2 * rain, 0, 11) + (is_wet ^ changes)
        transitions[np.arange(24), water, after] += chance
    gains = (3 * np.exp(-(((moisture - 5) / 4) ** 2)))[:, None] - 0.4 * np.arange(3)
    pests = 0.01 * np.maximum(moisture - 6, 0)

    def keeping(level: int) -> NDArray:
        return np.eye(3)[np.clip(level + 1 - moisture, 0, 2)]

    policies = {f"keep {level}": keeping(level) for level in (4, 6)}
    rewards, logger = gains - 20 * pests[:, None], explore(keeping(7), 0.15)
    return World(transitions, rewards, 0.95, np.eye(24)[10], 90, logger, policies)._replace(
        draw_rewards=lambda rng, s, a, _: (
            rng.normal(gains[s, a], 0.5) - 20 * (rng.random(len(s)) < pests[s])
        )
    )


@cache
def wear() -> World:
    """A machine earns alike until the age of 15, and then loses. The logger keeps it young."""
    age = np.arange(40)
    transitions = np.zeros((40, 2, 41))
    transitions[age, 0, np.minimum(age + 1, 39)] = 0.7
    transitions[age, 0, age] += 0.3
    transitions[:, 1, 0] = 1
    rewards = np.c_[1 - 0.01 * age - 0.3 * np.maximum(age - 15, 0), np.full(40, -2)]
    replacing = 1 / (1 + np.exp(7 - age))
    logger = np.c_[1 - replacing, replacing]
    policies = {"replace at 30": np.eye(2)[1 * (age >= 30)], "best": None}
    world = World(transitions, rewards, 0.9, np.eye(40)[0], 100, logger, policies)
    return world._replace(draw_rewards=lambda rng, s, a, _: rng.normal(rewards[s, a], 0.5))


@cache
def equal_actions() -> World:
    """10 states and 3 actions are all alike, so no policy beats another."""
    transitions, logger = (
        np.tile(np.append(np.full(10, 0.1), 0), (10, 3, 1)),
        np.full((10, 3), 1 / 3),
    )
    world = World(transitions, np.zeros((10, 3)), 0.9, np.full(10, 0.1), 20, logger, {"best": None})
    return world._replace(draw_rewards=lambda rng, s, a, _: rng.normal(size=len(s)))
