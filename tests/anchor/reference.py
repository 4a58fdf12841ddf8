"""Slow textbook computations, with dummies and dense projections, and data to run them on."""

import numpy as np


def dummies(labels):
    return (np.asarray(labels)[:, None] == np.unique(labels)).astype(float)


def split(values, anchors, weights=None):
    """Centred values, scaled by root weights: the part outside the anchors' span, and inside."""
    weights = np.ones(len(values)) if weights is None else weights
    roots = np.sqrt(weights / weights.sum())[:, None]
    values, anchors = ((a - np.average(a, 0, weights)) * roots for a in (values, anchors))
    inside = anchors @ np.linalg.pinv(anchors, rcond=1e-10) @ values
    return values - inside, inside


def transformed(X, y, anchors, gamma, weights=None):
    outside, inside = split(np.column_stack([X, y]), anchors, weights)
    rows = outside + np.sqrt(gamma) * inside
    return rows[:, :-1], rows[:, -1]


def textbook(X, y, anchors, gamma, ridge=0.0, weights=None):
    design, target = transformed(X, y, anchors, gamma, weights)
    design = np.vstack([design, np.diag(np.sqrt(np.broadcast_to(ridge, X.shape[1])))])
    return np.linalg.lstsq(design, np.append(target, np.zeros(X.shape[1])), rcond=1e-10)[0]


def confounded(seed=0, n=300, p=4, levels=8):
    """Inputs and target share a hidden cause, and the levels shift all three."""
    rng = np.random.default_rng(seed)
    level = rng.permutation(np.arange(n) % levels)
    hidden = rng.normal(size=n) + 0.5 * rng.normal(size=levels)[level]
    X = rng.normal(size=(n, p)) + rng.normal(size=(levels, p))[level] + hidden[:, None]
    return X, 3 + X[:, 0] - 2 * X[:, -1] + 2 * hidden + rng.normal(size=n), level
