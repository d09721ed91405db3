"""Revenue: the chance that anything is spent, times how much.

Verdict: a Gaussian tree prior with a reward that is not Gaussian
Engine: ep
"""

import pgm_bandits as pb

tree = pb.Hierarchy.from_paths([("audio", "hp-1"), ("audio", "hp-2"), ("video", "tv-1")])
model = pb.presets.amounts(tree, base_rate=0.05, size=40.0)


def prior():
    return pb.compile(model, actions=tree)


if __name__ == "__main__":
    print(prior().explain())
