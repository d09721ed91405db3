"""A round on a tree that is crossed with brand, price, segment and slot."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import sparse

import pgm_bandits as pb
from benchmarks.peers import BayesianBandits
from benchmarks.report import Report, Setup, cpu_seconds

SEGMENTS, SLOTS, BRANDS, _SCALE = 20, 3, 50, 0.5


class Shop:
    """Departments, aisles and shelves of items. Each term's effects have an sd of `_SCALE`."""

    def __init__(self, size: int, has_clicks: bool = False) -> None:
        self.size, self.has_clicks, self.rng = size, has_clicks, np.random.default_rng(0)
        item, self.price = np.arange(size), self.rng.normal(size=size)
        dept, aisle, none = item * 10 // size, item * min(100, size) // size, 0 * item
        # Each term's class of each action, and the field of the context that it is crossed with.
        self.terms = {
            "root": (none, None),
            "dept": (dept, None),
            "aisle": (aisle, None),
            "shelf": (item * min(1000, size // 2) // size, None),
            "item": (item, None),
            "brand": (self.rng.integers(BRANDS, size=size), None),
            "price": (none, None),
            "segment": (none, "segment"),
            "slot": (none, "slot"),
            "segment_by_dept": (dept, "segment"),
            "segment_by_aisle": (aisle, "segment"),
        }
        self.levels = {None: 1, "segment": SEGMENTS, "slot": SLOTS}
        self.shapes = [(c.max() + 1, self.levels[field]) for c, field in self.terms.values()]
        self.starts = np.cumsum([0, *map(np.prod, self.shapes)])
        self.truth = _SCALE * self.rng.normal(size=self.starts[-1])
        self.contexts = [
            {"segment": segment, "slot": slot}
            for segment in range(SEGMENTS)
            for slot in range(SLOTS)
        ]
        self.means = [self.features(item, context) @ self.truth for context in self.contexts]
        self._visits = itertools.cycle(self.rng.integers(len(self.contexts), size=2**15).tolist())
        noise = self.rng.logistic if has_clicks else self.rng.normal
        self._noise = itertools.cycle(noise(size=2**15).tolist())

    def features(self, action: np.ndarray, context: dict) -> sparse.csc_array:
        columns = [
            start + classes[action] * self.levels[field] + context.get(field, 0)
            for start, (classes, field) in zip(self.starts, self.terms.values(), strict=False)
        ]
        values = [self.price[action] ** (name == "price") for name in self.terms]
        rows = np.tile(np.arange(len(action)), len(columns))
        places = rows.astype(np.int32), np.concatenate(columns).astype(np.int32)
        return sparse.csc_array((np.concatenate(values), places), (len(action), self.starts[-1]))

    def prior(self, is_learned: bool = False) -> pb.Posterior:
        def model(action, context, reward=None):
            total, noise = 0.0, 1.0
            if is_learned:
                noise = numpyro.sample("noise", dist.HalfNormal(1.0))
            for (name, (classes, field)), shape in zip(
                self.terms.items(), self.shapes, strict=True
            ):
                scale = _SCALE
                if is_learned and np.prod(shape) > SLOTS:
                    scale = numpyro.sample(f"{name}_scale", dist.HalfNormal(1.0))
                effect = numpyro.sample(name, dist.Normal(0.0, scale).expand(shape))
                effect = effect[jnp.array(classes)[action], context[field] if field else 0]
                total += effect * jnp.array(self.price)[action] if name == "price" else effect
            law = dist.Bernoulli(logits=total - 3) if self.has_clicks else dist.Normal(total, noise)
            numpyro.sample("reward", law, obs=reward)

        fields = {"segment": range(SEGMENTS), "slot": range(SLOTS)}
        return pb.compile(model, actions=self.size, context=fields)

    def play(self, player) -> tuple[int, float, dict]:
        visit = next(self._visits)
        action = player.select(context := self.contexts[visit])
        reward = self.means[visit].item(action) + next(self._noise)
        reward = float(reward > 3) if self.has_clicks else reward
        player.update(action, reward, context)
        return action, reward, context


class Regression:
    """bayesianbandits on the shop's design, with the features of every context made beforehand."""

    def __init__(self, shop: Shop, rows: list[tuple[int, float, dict]]) -> None:
        from bayesianbandits import NormalRegressor

        self.shop, (action, reward, contexts) = shop, zip(*rows, strict=True)
        self.model = NormalRegressor(_SCALE**-2, 1.0, sparse=True, random_state=shop.rng)
        context = {field: np.array([each[field] for each in contexts]) for field in contexts[0]}
        self.model.fit(shop.features(np.array(action), context), np.array(reward))
        self.everything = {id(c): shop.features(np.arange(shop.size), c) for c in shop.contexts}

    def select(self, context: dict) -> int:
        return int(self.model.sample(self.everything[id(context)]).argmax())

    def update(self, action: int, reward: float, context: dict) -> None:
        self.model.partial_fit(self.shop.features(np.array([action]), context), np.array([reward]))


def _ours(setup: Setup, shop: Shop, is_learned: bool = False) -> tuple[float, list]:
    """Microseconds a round, over as many again as the history has so that refits count."""
    agent = pb.HierTS(shop.prior(is_learned), seed=0)
    rows = [shop.play(agent) for _ in range(setup.history)]
    seconds = cpu_seconds(lambda: [shop.play(agent) for _ in range(setup.history)])
    return 1e6 * seconds / setup.history, rows


def run(setup: Setup, report: Report) -> None:
    table, peer = [], BayesianBandits.name()
    for height in (3,) if setup.quick else (3, 4, 5):
        shop = Shop(10**height)
        exact, rows = _ours(setup, shop)
        theirs = peer and Regression(shop, rows)
        theirs = theirs and setup.time(lambda s=shop, t=theirs: s.play(t))
        clicks, learned = _ours(setup, Shop(10**height, True))[0], _ours(setup, shop, True)[0]
        table.append([f"1e{height}", exact, clicks, learned, theirs])
        at = f"crossed effects, 1e{height} actions"
        report.at_least(f"bayesianbandits' time over ours, {at}", 50, theirs and theirs / exact)
        report.at_most(f"clicks over Gaussian rewards, {at}", 5, clicks / exact)
        report.at_most(f"learned scales over given ones, {at}", 3, learned / exact)
    header = ["actions", "given scales", "clicks", "learned scales", peer or "bayesianbandits"]
    report.table("Microseconds a round, with crossed effects", header, table)
