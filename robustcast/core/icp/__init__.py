"""Invariant causal prediction (Peters, Bühlmann and Meinshausen, 2016).

A set of variables is invariant when the target's regression on it is the same in every
environment. The true causes are such a set, so whatever all accepted sets share is causal.
"""
