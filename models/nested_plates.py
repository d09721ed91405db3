"""The paper's model in plain NumPyro: each level is drawn around the one above.

Verdict: a Gaussian tree
Engine: exact
"""

import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb

N_GENRES, N_FILMS = 4, 5


def model(action, context=None, reward=None):
    overall = numpyro.sample("overall", dist.Normal(3.0, 1.0))
    with numpyro.plate("genres", N_GENRES, dim=-2):
        genre = numpyro.sample("genre", dist.Normal(overall, 0.7))
        with numpyro.plate("films", N_FILMS, dim=-1):
            film = numpyro.sample("film", dist.Normal(genre, 0.4))
    with numpyro.plate("ratings", len(action)):
        numpyro.sample("reward", dist.Normal(film.ravel()[action], 1.0), obs=reward)


def prior():
    return pb.compile(model, actions=N_GENRES * N_FILMS)


if __name__ == "__main__":
    print(prior().explain())
