"""Published ICP studies, redone.

python -m benchmarks.icp.studies [college] [simulation] [noise] [wide] [sachs] [knockouts]
"""

import re
import sys
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
from scipy import sparse, stats
from scipy.sparse.linalg import spsolve_triangular
from threadpoolctl import threadpool_limits

from benchmarks.places import DATA
from rigs.college import college_distance
from robustcast._utils.arrays import Floats, Integers
from robustcast.core.icp.rows import standardised
from robustcast.core.icp.screening import holp
from robustcast.estimators.causes import hidden_icp, icp
from simulations.causes import Data, Setting, two_causes


def college() -> None:
    x, degree, distance = college_distance(DATA)
    for test in ("sukhatme-fisher-raw", "sukhatme-fisher", "likelihood-ratio", "auto"):
        found = icp(x, degree, distance, 0.01, test, cuts="median")
        assert found.p_values and found.intervals
        low, high = found.intervals["score"]
        print(
            f"{test} ({found.test}): {found.n_accepted} sets, causes {found.causes}, "
            f"score p = {found.p_values['score']:.4f}, interval {low:.3f} to {high:.3f}"
        )


def baselines(x: Floats, y: Floats) -> dict[str, list[int]]:
    """The variables significant at 0.05 / p, jointly and one at a time."""
    n, p = x.shape
    scaled, target = standardised(x), standardised(y[:, None])[:, 0]
    inverse = np.linalg.pinv(scaled)
    slopes = inverse @ target
    errors = np.linalg.norm(inverse, axis=1) * np.linalg.norm(target - scaled @ slopes)
    correlations = scaled.T @ target / n
    statistics = {
        "regression": (slopes / errors, n - p - 1),
        "marginal correlation": (correlations / np.sqrt(1 - correlations**2), n - 2),
    }
    return {
        name: np.flatnonzero(2 * stats.t.sf(abs(t) * df**0.5, df) < 0.05 / p).tolist()
        for name, (t, df) in statistics.items()
    }


def simulation(settings: int = 120, repeats: int = 25) -> None:
    rng = np.random.default_rng(0)
    outcomes: dict[str, list[tuple[bool, bool]]] = {}
    has_causes = []
    for _ in range(settings):
        setting = Setting.draw(rng)
        has_causes.append(bool(setting.parents))
        for _ in range(repeats):
            x, y, env = setting.sample(rng)
            screened = icp(x, y, env, test="chow", screen="lasso", keep=10)
            answers = {
                "ICP, exact": icp(x, y, env, test="chow", search=True).causes,
                "ICP, lasso keeps 10": screened.causes,
                **baselines(x, y),
            }
            for name, causes in answers.items():
                outcome = (not set(causes) <= setting.parents, set(causes) == setting.parents)
                outcomes.setdefault(name, []).append(outcome)
    print(f"{settings} settings ({sum(has_causes)} with causes), {repeats} data sets each")
    for name, listed in outcomes.items():
        false, complete = np.reshape(listed, (settings, repeats, 2)).mean(axis=1).T
        print(
            f"{name}: any false discovery {false.mean():.1%} (worst setting {false.max():.0%}), "
            f"exactly the causes {complete[has_causes].mean():.1%}"
        )


def noise(runs: int = 1000) -> None:
    print(f"Share of {runs} runs that reject the true set (and that find both causes)")
    for size in (200, 1000):
        for kind in ("Gaussian", "t(5)", "AR(1) 0.8", "AR(1) 0.8, volatile", "AR(1) 0.95"):
            rng, tally = np.random.default_rng(20), Counter[tuple[str, str]]()
            for _ in range(runs):
                data = two_causes(rng, size, 3, 4, kind)
                for test in ("auto", "chow"):
                    found = icp(*data, test=test)
                    tally[test, "wrong"] += (0, 1) not in (found.accepted_sets or [])
                    tally[test, "found"] += found.causes == [0, 1]
            shares = (
                f"{test} {tally[test, 'wrong'] / runs:.1%} ({tally[test, 'found'] / runs:.1%})"
                for test in ("auto", "chow")
            )
            print(f"3 × {size} rows, {kind}: {', '.join(shares)}")


def wide(runs: int = 100) -> None:
    """The default on 40 variables with dependent noise, beside screening and the block test."""
    rng = np.random.default_rng(40)

    def simple(size: int, persistence: float) -> tuple[Data, set[int]]:
        return two_causes(rng, size, 3, 40, "AR(1) 0.8", persistence), {0, 1}

    def graph() -> tuple[Data, set[int]]:
        setting = Setting.draw(rng, 40)
        longer = replace(setting, sizes=(5 * setting.sizes[0], 5 * setting.sizes[1]))
        return longer.sample(rng, 0.6), setting.parents

    designs = {
        "3 × 300 rows": lambda: simple(300, 0),
        "3 × 1,000 rows, persistent covariates": lambda: simple(1000, 0.8),
        "3 × 300 rows, persistent covariates": lambda: simple(300, 0.8),
        "the report's graphs": graph,
    }
    for name, draw in designs.items():
        outcomes, seconds, causes = [], [], 0
        for _ in range(runs):
            data, parents = draw()
            start = time.process_time()
            found = icp(*data)
            seconds.append(time.process_time() - start)
            causes += len(parents)
            outcome = [found.screened is None, 1 - len(found.undecided) / 40]
            for named in (set(found.causes), set(icp(*data, screen="lasso").causes)):
                outcome += [len(named & parents), bool(named - parents)]
            outcomes.append(outcome)
        exact, decided, true, false, true_screened, false_screened = np.sum(outcomes, axis=0)
        print(
            f"{name}: {exact / runs:.0%} exact, {decided / runs:.1%} of variables decided, "
            f"median {np.median(seconds):.2f} s, at most {max(seconds):.1f} s; "
            f"{true / causes:.0%} of causes found, a false one in {false / runs:.0%} of runs; "
            f"after screening {true_screened / causes:.0%} and {false_screened / runs:.0%}"
        )


def sachs() -> None:
    """Each molecule in turn, leaving out the conditions whose reagent acts on it."""
    table = pl.read_csv(next(DATA.glob("sachs/*experimental*")), separator="\t")
    graph = (DATA / "sachs/sachs.2005.ground.truth.graph.txt").read_text()
    reference = set(re.findall(r"(\w+) --> (\w+)", graph))
    acts_on = {"aktinhib": "akt", "g0076": "pkc", "psitect": "pip2", "u0126": "mek", "ly": "pip3"}
    acts_on |= {"pma": "pkc", "b2camp": "pka"}
    molecules, reagents = table.columns[:11], table.columns[11:]
    baseline = pl.sum_horizontal(*acts_on, "icam2") == 0
    edges: dict[str, set[tuple[object, str]]] = {}
    rejections, runs = Counter[str](), Counter[str]()
    for target in molecules:
        others = [name for name in molecules if name != target]
        usable = [reagent for reagent, molecule in acts_on.items() if molecule != target]
        studies = {"all conditions": [baseline | pl.any_horizontal(pl.col(usable) == 1)]}
        studies["each against the baseline"] = [baseline | (pl.col(r) == 1) for r in usable]
        for study, filters in studies.items():
            for rows in map(table.filter, filters):
                data, alpha = (rows[others], rows[target], rows[reagents]), 0.05 / len(filters)
                answers = {test: icp(*data, alpha, test) for test in ("auto", "chow")}
                for method, found in (*answers.items(), ("hidden", hidden_icp(*data, alpha))):
                    name = f"{study}, {method}"
                    edges.setdefault(name, set()).update((cause, target) for cause in found.causes)
                    rejections[name] += found.rejected
                    runs[name] += 1
    for name, found_edges in edges.items():
        backward = {(effect, cause) for cause, effect in reference} & found_edges
        print(
            f"{name}: {rejections[name]} of {runs[name]} models rejected; "
            f"{len(found_edges)} edges, {len(found_edges & reference)} among the reference's "
            f"{len(reference)}, {len(backward)} reversed"
        )


def simulate_yeast(
    rng: np.random.Generator, depth: int, chosen: bool
) -> tuple[Floats, Integers, sparse.csr_array]:
    """Expression in 160 wild types and 1,479 knock-outs, the genes knocked out, and the effects.

    Genes are in causal order, each with a Poisson number of regulators: 1 on average among all
    genes, or, if the knock-outs are `chosen` for being regulators, 2 among those. A knock-out holds
    its gene `depth` noise deviations below the mean.
    """
    genes, wild = 6170, 160
    regulators = 1479 if chosen else genes
    knocked = rng.choice(regulators, 1479, replace=False)
    children = np.repeat(np.arange(1, genes), rng.poisson(1 + chosen, genes - 1))
    weights = rng.uniform(0.4, 1, len(children)) * rng.choice([-1, 1], len(children))
    parents = rng.integers(np.minimum(children, regulators))
    effects = sparse.csr_array((weights, (children, parents)), (genes, genes))
    system = sparse.eye_array(genes, format="csr") - effects
    expression = spsolve_triangular(system, rng.normal(size=(genes, wild + len(knocked))))
    pushes = np.zeros_like(expression)
    mutants = wild + np.arange(len(knocked))
    pushes[knocked, mutants] = -depth - expression[knocked, mutants]
    return (expression + spsolve_triangular(system, pushes)).T, knocked, effects


def knockouts() -> None:
    for depth, chosen in ((10, False), (40, False), (40, True)):
        print(
            f"Knock-outs of {'regulators' if chosen else 'random genes'}, {depth} deviations deep"
        )
        validate_knockouts(depth, chosen)


def validate_knockouts(depth: int, chosen: bool) -> None:
    """Three folds of knock-outs. A finding is checked on its cause's held-out knock-out."""
    rng = np.random.default_rng(0)
    expression, knocked, effects = simulate_yeast(rng, depth, chosen)
    genes, wild = expression.shape[1], len(expression) - len(knocked)
    row_of = np.full(genes, -1)
    row_of[knocked] = wild + np.arange(len(knocked))
    low, high = np.quantile(expression[:wild], [0.01, 0.99], axis=0)
    ranked: dict[str, list[tuple[float, int, int, float]]] = {"ICP": [], "correlation": []}
    findings: set[tuple[int, int]] = set()
    for held in np.array_split(knocked, 3):
        kept = np.setdiff1d(np.arange(len(expression)), row_of[held])
        rows, scaled = expression[kept], standardised(expression[kept])
        # Up to a factor, HOLP of a gene on all the others is its HOLP on all, itself included.
        scores = np.abs(holp(scaled, scaled))
        np.fill_diagonal(scores, 0)
        for target in range(genes):
            candidates = np.argpartition(-scores[:, target], 10)[:10]
            # The target's own knock-out would break its invariance.
            use = kept != row_of[target]
            x, y = rows[:, candidates][use], rows[use, target]
            found = icp(x, y, kept[use] >= wild, 0.01, "residual", gof=0.1)
            for position in found.causes:
                assert found.intervals and isinstance(position, int)
                cause = int(candidates[position])
                findings.add((cause, target))
                if cause in held:
                    ranked["ICP"].append((1, cause, target, sum(found.intervals[position])))
        correlations = scaled[:, held].T @ scaled
        correlations[np.arange(len(held)), held] = 0
        for flat in np.argpartition(-np.abs(correlations), 1000, axis=None)[:1000]:
            at, target = divmod(int(flat), genes)
            strength = correlations[at, target]
            ranked["correlation"].append((abs(strength), held[at], target, strength))
    ranked["random"] = [(1, rng.choice(knocked), rng.integers(genes), 1) for _ in range(10_000)]
    direct = sum(effects[target, cause] != 0 for cause, target in findings)
    print(f"ICP: {len(findings)} findings, {direct} among the {effects.nnz} direct effects")
    for name, claims in ranked.items():
        best = sorted(claims, reverse=True)[: None if name == "random" else len(ranked["ICP"])]
        valid = sum(
            expression[row_of[cause], target] < low[target]
            if sign > 0
            else expression[row_of[cause], target] > high[target]
            for _, cause, target, sign in best
        )
        print(f"{name}: {valid} of {len(best)} validated on held-out knock-outs")


if __name__ == "__main__":
    with threadpool_limits(1):
        for study in (college, simulation, noise, wide, sachs, knockouts):
            if study.__name__ in sys.argv[1:] or not sys.argv[1:]:
                study()
