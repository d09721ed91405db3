"""A shop with segments, slots and new items.

Items sit in leaves of Google's product taxonomy, under their real departments and aisles, and a
fifth of them arrive late, in two waves. Each visitor, of one of 8 segments, sees 3 slots, and
clicks are learned 50 visits at a time. Logits have sds of 0.3 by department, aisle, item, brand,
price and segment, and 0.5 by segment and department, and fall by 0.5 a slot. "Absent" keeps only
the tree. Every agent learns its scales. Regret is in clicks, with standard errors.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import pgm_bandits as pb
from validation.report import Setup, judged, reported, skipped

FORMULA = (
    "click ~ price + slot + (1 | dept/aisle/sku) + (1 | brand) + (1 | segment) + (1 | segment:dept)"
)
SEGMENTS, BRANDS, BATCH = 8, 40, 50
SLOTS = ["top", "middle", "bottom"]
STOCKED = (0.8, 0.9, 1.0)  # the share of the catalogue on sale in each third of the visits


def leaves(path: Path) -> pd.DataFrame:
    """The department and the aisle of each leaf of the taxonomy."""
    paths, rows = {"": ()}, []
    for node in pd.read_csv(path, dtype=str, keep_default_na=False).itertuples():
        paths[node.id] = (*paths[node.parent_id], node.name)
        rows += [paths[node.id][:2]] * (node.is_leaf == "1")
    return pd.DataFrame(rows, columns=["dept", "aisle"])


def make_shop(places: pd.DataFrame, size: int, strength: float, rng: np.random.Generator):
    """A catalogue, and the chance of a click by segment, slot and item."""
    items = places.iloc[rng.choice(len(places), size, replace=False)].reset_index(drop=True)
    items = items.assign(sku=range(size), brand=rng.integers(BRANDS, size=size))
    items["price"] = rng.lognormal(3.0, 0.5, size)

    def effect(column: str, sd: float, *shape: int) -> np.ndarray:
        codes, levels = pd.factorize(items[column])
        return rng.normal(0.0, sd, (*shape, len(levels)))[..., codes]

    price = items["price"].to_numpy()
    tree = -3.0 + sum(effect(column, 0.3) for column in ("dept", "aisle", "sku"))
    features = effect("brand", 0.3) - 0.3 * (price - price.mean()) / price.std()
    segments = rng.normal(0.0, 0.3, (SEGMENTS, 1, 1)) + effect("dept", 0.5, SEGMENTS, 1)
    slots = -0.5 * np.arange(len(SLOTS))[:, None]
    return items, expit(tree + strength * (features + segments + slots))


def formula_prior(items: pd.DataFrame) -> pb.Posterior:
    levels = pd.DataFrame({"segment": range(SEGMENTS), "slot": np.resize(SLOTS, SEGMENTS)})
    return pb.from_formula(FORMULA, levels, action="sku", items=items, family="clicks")


def tree_prior(items: pd.DataFrame) -> pb.Posterior:
    tree = pb.Hierarchy.from_frame(items, ["dept", "aisle", "sku"])
    return pb.compile(pb.presets.clicks(tree), actions=tree)


RIVALS = {  # how each makes its prior, and the agents among which it splits the segments
    "formula": (formula_prior, 1),
    "one tree": (tree_prior, 1),
    "a tree for each segment": (tree_prior, SEGMENTS),
}


def regret(rival: str, items: pd.DataFrame, chance: np.ndarray, visits: int, seed: int) -> float:
    (make_prior, count), agents, total = RIVALS[rival], [], 0.0
    rng, slots = np.random.default_rng(seed), np.arange(len(SLOTS))
    for share in STOCKED:
        stocked = int(share * len(items))
        prior = make_prior(items[:stocked])
        for agent in agents:
            agent.migrate(prior)
        agents = agents or [pb.HierTS(prior, seed=SEGMENTS * seed + i) for i in range(count)]
        best = np.sort(chance[..., :stocked])[:, slots, -1 - slots].sum(axis=1)
        for _ in range(visits // len(STOCKED) // BATCH):
            rows = []
            for segment in rng.integers(SEGMENTS, size=BATCH).tolist():
                context = {"segment": segment, "slot": SLOTS} if prior.context_dim else None
                slate = agents[segment % count].rank(len(SLOTS), context)
                chances = chance[segment, slots, slate]
                total += best[segment] - chances.sum()
                clicks = rng.random(len(SLOTS)) < chances
                rows += zip([segment] * len(SLOTS), SLOTS, slate, clicks, strict=True)
            log = pd.DataFrame(rows, columns=["segment", "slot", "sku", "click"])
            for i, part in log.groupby(log["segment"] % count):
                agents[i].update(part["sku"], part["click"], part if prior.context_dim else None)
    return total


def run(setup: Setup):
    if (path := setup.dataset("google_taxonomy/taxonomy.csv")) is None:
        yield skipped("The shop", "needs google_taxonomy/ under --data")
        return
    size, visits, runs = setup.size(quick=(50, 150, 1), full=(1000, 6000, 5))
    places = leaves(path)
    yield reported("Size", f"{size:,} items, {visits:,} visits, {runs} runs")
    for world, strength in setup.size(quick=[("Present", 1)], full=[("Present", 1), ("Absent", 0)]):
        shops = [make_shop(places, size, strength, np.random.default_rng(i)) for i in range(runs)]
        found = pd.DataFrame(
            [
                {r: regret(r, *shop, visits, runs + i) for r in RIVALS}
                for i, shop in enumerate(shops)
            ]
        )
        yield reported(
            f"{world}: formula", f"{found.formula.mean():.0f} ± {found.formula.sem():.0f}"
        )
        for rival in list(RIVALS)[1:]:
            gap = found[rival] - found.formula
            name, measured = f"{world}: {rival}, less that", f"{gap.mean():+.0f} ± {gap.sem():.0f}"
            if strength and not setup.quick:
                yield judged(name, measured, "over 2 errors", gap.mean() > 2 * gap.sem())
            else:
                yield reported(name, measured)
