"""Every headline with every picture. The two groupings cut across each other.

Verdict: Gaussian, but not a tree
Engine: exact
"""

import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb

N_HEADLINES, N_PICTURES = 3, 4


def model(action, context=None, reward=None):
    headline = numpyro.sample("headline", dist.Normal(0.0, 1.0).expand([N_HEADLINES]))
    picture = numpyro.sample("picture", dist.Normal(0.0, 1.0).expand([N_PICTURES]))
    advert = (headline[:, None] + picture).ravel()
    numpyro.sample("reward", dist.Normal(advert[action], 1.0), obs=reward)


def prior():
    return pb.compile(model, actions=N_HEADLINES * N_PICTURES)


if __name__ == "__main__":
    print(prior().explain())
