"""PyMC models that no factory builds, written as their users would write them, each with simulated data.

`USER_MODELS["radon"].build_model(seed=1)` returns a `pm.Model`. As in most notebooks, the data are plain arrays and not
`pm.Data`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit


@dataclass(frozen=True)
class UserModel:
    title: str
    row_count: int
    data_generator: Callable[[int, np.random.Generator], tuple]
    model_builder: Callable[..., Any]  # called as `model_builder(*data)`
    variables: tuple[str, ...]  # the names of the free variables
    numpyro_model: Callable[..., None] | None = None

    def build_model(self, seed: int = 1, row_count: int | None = None) -> Any:
        return self.model_builder(*self.data_generator(row_count or self.row_count, np.random.default_rng(seed)))


def simulate_radon_data(row_count: int, rng: np.random.Generator, county_count: int = 85) -> tuple:
    county = rng.choice(
        county_count, row_count, p=rng.dirichlet(np.ones(county_count))
    )  # some counties have few houses, or none
    uranium, floor = rng.normal(0, 0.4, county_count), (rng.random(row_count) < 0.17).astype(float)
    level, slope = rng.normal(1.5 + 0.7 * uranium, 0.2), rng.normal(-0.65, 0.3, county_count)
    return county, uranium, floor, rng.normal(level[county] + slope[county] * floor, 0.72)


def build_radon_model(county: np.ndarray, uranium: np.ndarray, floor: np.ndarray, log_radon: np.ndarray) -> Any:
    """Build a model of varying intercepts and slopes with a group-level predictor, non-centred."""
    import pymc as pm

    with pm.Model(coords={"county": range(len(uranium))}) as model:
        g, mu_b = pm.Normal("g", 0, 5, shape=2), pm.Normal("mu_b", 0, 5)
        sigma_a, sigma_b, sigma = (pm.Exponential(name, 1) for name in ("sigma_a", "sigma_b", "sigma"))
        z_a, z_b = pm.Normal("z_a", dims="county"), pm.Normal("z_b", dims="county")
        a = pm.Deterministic("a", g[0] + g[1] * uranium + sigma_a * z_a, dims="county")
        b = pm.Deterministic("b", mu_b + sigma_b * z_b, dims="county")
        pm.Normal("log_radon", a[county] + b[county] * floor, sigma, observed=log_radon)
    return model


def define_numpyro_radon_model(
    county: np.ndarray, uranium: np.ndarray, floor: np.ndarray, log_radon: np.ndarray
) -> None:
    import numpyro.distributions as dist
    from numpyro import sample

    g, mu_b = sample("g", dist.Normal(0, 5).expand([2])), sample("mu_b", dist.Normal(0, 5))
    sigma_a, sigma_b, sigma = (sample(name, dist.Exponential(1)) for name in ("sigma_a", "sigma_b", "sigma"))
    z_a, z_b = (sample(name, dist.Normal().expand([len(uranium)])) for name in ("z_a", "z_b"))
    a, b = g[0] + g[1] * uranium + sigma_a * z_a, mu_b + sigma_b * z_b
    sample("log_radon", dist.Normal(a[county] + b[county] * floor, sigma), obs=log_radon)


def simulate_clinic_data(row_count: int, rng: np.random.Generator, clinic_count: int = 40) -> tuple:
    patients = 5 + rng.multinomial(row_count - 5 * clinic_count, rng.dirichlet(np.full(clinic_count, 2.0)))
    return patients, rng.binomial(patients, expit(rng.normal(-1, 0.8, clinic_count)))


def build_clinic_model(patients: np.ndarray, recovered: np.ndarray) -> Any:
    """Build a centred model of partially pooled rates."""
    import pymc as pm

    with pm.Model(coords={"clinic": range(len(patients))}) as model:
        mu, tau = pm.Normal("mu", 0, 1.5), pm.HalfNormal("tau", 1)
        log_odds = pm.Normal("log_odds", mu, tau, dims="clinic")
        rate = pm.Deterministic("rate", pm.math.invlogit(log_odds), dims="clinic")
        pm.Binomial("recovered", patients, rate, observed=recovered, dims="clinic")
    return model


def simulate_claim_data(row_count: int, rng: np.random.Generator) -> tuple:
    age = rng.normal(45, 12, row_count)
    X = np.column_stack(
        [age, age - rng.uniform(18, 30, row_count), rng.random((row_count, 3)) < 0.3, rng.normal(size=(row_count, 3))]
    )
    exposure = rng.uniform(0.2, 3, row_count)
    mean = exposure * np.exp(0.8 + X @ [-0.01, -0.01, 0.4, -0.3, 0.1, 0.2, 0, -0.15])
    return X, exposure, rng.negative_binomial(3, 3 / (3 + mean))


def build_claim_model(X: np.ndarray, exposure: np.ndarray, counts: np.ndarray) -> Any:
    """Build a negative binomial regression with an offset, on predictors in their original units."""
    import pymc as pm

    with pm.Model() as model:
        intercept, beta = pm.Normal("intercept", 0, 5), pm.Normal("beta", 0, 1, shape=X.shape[1])
        mean = exposure * pm.math.exp(intercept + X @ beta)
        pm.NegativeBinomial("claims", mu=mean, alpha=pm.Exponential("alpha", 0.2), observed=counts)
    return model


def simulate_sales_data(row_count: int, rng: np.random.Generator) -> tuple:
    month = np.arange(row_count)
    level = 10 + np.cumsum(rng.normal(0.02, 0.3, row_count))
    return (level + 1.5 * np.sin(2 * np.pi * month / 12 + 1) + rng.normal(0, 0.5, row_count),)


def build_sales_model(y: np.ndarray) -> Any:
    """Build a local-level model with drift and yearly seasonality. It has one parameter for each month."""
    import pymc as pm

    angles = 2 * np.pi * np.outer(np.arange(len(y)), [1, 2]) / 12
    with pm.Model() as model:
        drift, season = pm.Normal("drift", 0, 0.5), pm.Normal("season", 0, 2, shape=4)
        step_sd, noise_sd = pm.HalfNormal("step_sd", 1), pm.HalfNormal("noise_sd", 1)
        level = pm.GaussianRandomWalk("level", drift, step_sd, init_dist=pm.Normal.dist(10, 5), shape=len(y))
        pm.Normal("sales", level + np.hstack([np.sin(angles), np.cos(angles)]) @ season, noise_sd, observed=y)
    return model


def simulate_exam_data(
    row_count: int, rng: np.random.Generator, student_count: int = 1200, question_count: int = 40
) -> tuple:
    student, question = np.divmod(rng.choice(student_count * question_count, row_count, replace=False), question_count)
    ability, difficulty = rng.normal(0, 1.2, student_count), rng.normal(-0.3, 1, question_count)
    is_correct = (rng.random(row_count) < expit(ability[student] - difficulty[question])).astype(int)
    return student, question, is_correct, student_count, question_count


def build_exam_model(
    student: np.ndarray, question: np.ndarray, is_correct: np.ndarray, student_count: int, question_count: int
) -> Any:
    """Build Rasch's item response model: an ability for each student and a difficulty for each question."""
    import pymc as pm

    with pm.Model(coords={"student": range(student_count), "question": range(question_count)}) as model:
        ability = pm.Normal("ability", 0, pm.HalfNormal("ability_sd", 2), dims="student")
        difficulty = pm.Normal("difficulty", 0, 2, dims="question")
        pm.Bernoulli("right", logit_p=ability[student] - difficulty[question], observed=is_correct)
    return model


def simulate_regime_data(row_count: int, rng: np.random.Generator) -> tuple:
    return (rng.normal(np.array([-1.0, 2.0])[np.cumsum(rng.random(row_count) < 0.08) % 2], 0.8),)


def build_hidden_markov_model(y: np.ndarray) -> Any:
    """Build a hidden Markov model of two states, which the forward algorithm marginalises in a scan."""
    import pymc as pm
    import pytensor
    import pytensor.tensor as pt

    with pm.Model() as model:
        transitions = pm.Dirichlet("transitions", 1 + 4 * np.eye(2), shape=(2, 2))
        means = pm.Normal("means", [-1, 2], 1, transform=pm.distributions.transforms.ordered)
        emissions = pm.logp(pm.Normal.dist(means, pm.HalfNormal("sd", 1)), y[:, None])
        forward = pytensor.scan(
            lambda emission, previous, log_transitions: emission + pt.logsumexp(previous[:, None] + log_transitions, 0),
            sequences=emissions[1:],
            outputs_info=emissions[0] + np.log(0.5),
            non_sequences=pt.log(transitions),
            return_updates=False,
        )
        pm.Potential("likelihood", pt.logsumexp(forward[-1]))
    return model


def define_numpyro_hidden_markov_model(y: np.ndarray) -> None:
    import jax
    import numpyro.distributions as dist
    from numpyro import factor, sample

    log_transitions = jax.numpy.log(sample("transitions", dist.Dirichlet(1 + 4 * np.eye(2))))
    means = sample("means", dist.ImproperUniform(dist.constraints.ordered_vector, (), (2,)))
    factor("means_prior", dist.Normal(np.array([-1, 2]), 1).log_prob(means).sum())
    emissions = dist.Normal(means, sample("sd", dist.HalfNormal(1))).log_prob(y[:, None])

    def update_forward(previous: Any, emission: Any) -> tuple[Any, None]:
        return emission + jax.nn.logsumexp(previous[:, None] + log_transitions, 0), None

    factor("likelihood", jax.nn.logsumexp(jax.lax.scan(update_forward, emissions[0] + np.log(0.5), emissions[1:])[0]))


HIDDEN_MARKOV_MODEL = UserModel(
    "Hidden Markov model",
    200,
    simulate_regime_data,
    build_hidden_markov_model,
    ("transitions", "means", "sd"),
    define_numpyro_hidden_markov_model,
)
USER_MODELS = {
    "radon": UserModel(
        "Radon, hierarchical",
        919,
        simulate_radon_data,
        build_radon_model,
        ("g", "mu_b", "sigma_a", "sigma_b", "sigma", "z_a", "z_b"),
        define_numpyro_radon_model,
    ),
    "clinics": UserModel(
        "Clinics, hierarchical", 1600, simulate_clinic_data, build_clinic_model, ("mu", "tau", "log_odds")
    ),
    "claims": UserModel(
        "Claims, negative binomial", 1000, simulate_claim_data, build_claim_model, ("intercept", "beta", "alpha")
    ),
    "sales": UserModel(
        "Sales, time series",
        180,
        simulate_sales_data,
        build_sales_model,
        ("drift", "season", "step_sd", "noise_sd", "level"),
    ),
    "exam": UserModel(
        "Exam, 1,241 parameters", 12_000, simulate_exam_data, build_exam_model, ("ability_sd", "ability", "difficulty")
    ),
}
