"""The paper's Figure 4: CIFAR-100 as a contextual bandit.

![Regret on CIFAR-100 under four ways to make 10 features](figures/figure4.png)

The actions are the 25 classes of 5 random superclasses. The context is a random test image's 10
features, a class's true parameter is its mean test image, and the noise is 0.5. The root's mean and
every node's covariance are fitted to training images. The regret is at round 1,000, over 10 choices
of superclasses with 2 runs each; the standard errors are across choices.

The paper states neither how it made 10 features of 100 nor their scale, and its encoder was a
fine-tuned EfficientNet-L2, so only its ranking can be compared. These features come from
DINOv2-small: its embedding, or a linear classifier's 100 logits on that. The gain depends on the
preprocessing, and the first row is the most favourable one that we know.
"""

import matplotlib.pyplot as plt
import numpy as np

import pgm_bandits as pb
from validation.regret import first_is_lowest, gaussian_prior, listed, ratio
from validation.report import Setup, reported, skipped

D, NOISE, SUPERCLASSES = 10, 0.5, 5
AGENTS = {"HierLinTS": pb.HierTS, "FlatLinTS": pb.FlatTS, "LinTS": pb.TS}


def components(train, test):
    """The leading principal components of the training images, not rescaled."""
    centre = train.mean(axis=0)
    axes = np.linalg.eigh(np.cov(train.T))[1][:, ::-1][:, :D]
    return (train - centre) @ axes, (test - centre) @ axes


def unit_length(train, test):
    return [x / np.linalg.norm(x, axis=1, keepdims=True) for x in components(train, test)]


def subsampled(train, test):
    columns = np.linspace(0, train.shape[1], D, endpoint=False).astype(int)
    return train[:, columns], test[:, columns]


REDUCTIONS = {"PCA": components, "PCA, unit length": unit_length, "subsampled": subsampled}


def play(images, train, test, *, rounds: int, runs: int, seed: int) -> dict[str, np.ndarray]:
    """Each agent's mean cumulative regret, ``(rounds,)``, on one choice of superclasses."""
    group, y_train, y_test = (images[key] for key in ("superclass_of_class", "y_train", "y_test"))
    chosen = np.random.default_rng(seed).choice(np.unique(group), SUPERCLASSES, replace=False)
    classes = np.flatnonzero(np.isin(group, chosen))
    tree = pb.Hierarchy.from_paths((group[label], label) for label in classes)

    def images_under(path):
        members = path[1:] or (np.flatnonzero(group == path[0]) if path else classes)
        return train[np.isin(y_train, members)]

    cov = np.array([np.cov(images_under(path).T) for path in tree.nodes])
    loc = images_under(()).mean(axis=0)
    prior = gaussian_prior(tree, loc=loc, cov=cov, noise=NOISE, context_dim=D)
    theta = np.array([test[y_test == label].mean(axis=0) for label in classes])
    result = pb.simulate(
        prior,
        rounds=rounds,
        runs=runs,
        seed=seed,
        agents=AGENTS,
        truth=lambda context: theta @ context,
        contexts=test[np.isin(y_test, classes)],
    )
    return {name: regret.mean(axis=0) for name, regret in result.regrets.items()}


def variants(setup: Setup):
    """Each one's name, file and reduction."""
    if setup.features:
        return [(f"Yours, {name}", setup.features, each) for name, each in REDUCTIONS.items()]
    logits, embedding = (setup.dataset(f"cifar100/{name}.npz") for name in ("logits", "features"))
    found = [(f"Logits, {name}", logits, each) for name, each in REDUCTIONS.items()]
    found.append(("Embedding, PCA", embedding, components))
    return [variant for variant in found if variant[1]]


def run(setup: Setup):
    chosen = variants(setup)[: setup.size(quick=1, full=None)]
    if not chosen:
        yield skipped("Regret on CIFAR-100", "needs cifar100/ under --data, or --features")
        return
    choices, runs = setup.size(quick=(4, 1), full=(10, 2))
    figure = plt.figure(figsize=(3.1 * len(chosen), 3.1), layout="constrained")
    for position, (name, path, reduce) in enumerate(chosen, 1):
        with np.load(path) as file:
            images = dict(file)
        train, test = reduce(*(images[key].astype(float) for key in ("x_train", "x_test")))
        plays = [play(images, train, test, rounds=1000, runs=runs, seed=s) for s in range(choices)]
        curves = {agent: np.array([each[agent] for each in plays]) for agent in AGENTS}
        pb.plot_regret(curves, ax=figure.add_subplot(1, len(chosen), position)).set_title(name)

        final = {agent: curve[:, -1] for agent, curve in curves.items()}
        share, error = ratio(final["HierLinTS"], final["FlatLinTS"])
        measured = f"{listed(final)}; gain over flat {1 - share:.0%} ± {error:.0%}"
        if position > 1 or setup.features:
            yield reported(name, measured)
        else:
            margin = setup.size(quick=0, full=2)
            yield first_is_lowest(name, final, margin)._replace(measured=measured)
    setup.save(figure, "figure4")
