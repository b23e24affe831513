"""A two-arm trial with survival times, and three models of its log hazard ratio.

To make it your own: the experiment returns a Sample, and each method an Estimate.
"""

import numpy as np

from simstudy import Estimate, Sample


def trial(rng, gamma, n=300, theta=-0.5, rate=0.1, follow_up=5.0):
    """The hazard at time t is rate * gamma * t^(gamma - 1) * exp(theta * treated)."""
    treated = (rng.random(n) < 0.5).astype(float)
    time = (rng.exponential(size=n) / (rate * np.exp(theta * treated))) ** (1 / gamma)
    data = np.minimum(time, follow_up), time <= follow_up, treated
    return Sample(data, truth={"theta": theta})


def exponential(data, rng):
    """A constant hazard in each arm."""
    time, died, treated = data
    arms = np.array([1 - treated, treated])
    deaths, exposure = arms @ died, arms @ time
    control, treatment = np.log(deaths / exposure)
    return Estimate(treatment - control, se=np.sqrt((1 / deaths).sum()))


def weibull(data, rng):
    """The true model. Its parameters are theta, log(rate) and gamma."""
    time, died, treated = data
    design = np.column_stack([treated, np.ones(len(time)), np.log(time)])

    def score_and_information(parameters):
        hazard, gamma = np.exp(design @ parameters), parameters[2]
        score, information = design.T @ (died - hazard), design.T * hazard @ design
        score[2] += died.sum() / gamma
        information[2, 2] += died.sum() / gamma**2
        return score, information

    return maximum_likelihood(score_and_information, [0, np.log(died.sum() / time.sum()), 1])


def cox(data, rng):
    """The partial likelihood, which leaves the hazard's shape open."""
    time, died, treated = data
    died, treated = (column[np.argsort(-time)] for column in (died, treated))
    treated_at_risk, others_at_risk = np.cumsum(treated)[died], np.cumsum(1 - treated)[died]

    def score_and_information(parameters):
        weight = treated_at_risk * np.exp(parameters[0])
        share = weight / (weight + others_at_risk)
        return np.array([(treated[died] - share).sum()]), np.array([[share @ (1 - share)]])

    return maximum_likelihood(score_and_information, [0])


def maximum_likelihood(score_and_information, start):
    """Newton's method. The first parameter is the one that is reported."""
    parameters = np.array(start, dtype=float)
    for _ in range(50):
        score, information = score_and_information(parameters)
        covariance = np.linalg.inv(information)
        parameters += (step := covariance @ score)
        if converged := abs(step).max() < 1e-9:
            break
    return Estimate(parameters[0], se=np.sqrt(covariance[0, 0]), converged=converged)
