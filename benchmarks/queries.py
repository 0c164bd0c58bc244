"""The time of every query on a default fit of the NHANES diet data, and of pyvinecopulib's."""

import os
import warnings
from collections.abc import Callable

import matplotlib.pyplot as plt
import numpy as np
import pyvinecopulib as pv
from common import parse_arguments, publish_table, time_call

import bnpcopula as bnp


def render_figure(figure: plt.Figure) -> None:
    figure.canvas.draw()
    plt.close(figure)


def make_queries(fit: bnp.DensityFit, vine: pv.Vinedist, x: np.ndarray) -> dict[str, tuple]:
    """Return a pair of callables for each query: bnpcopula's, and pyvinecopulib's or None.

    Queries that tabulate the margins start from a new view of `fit`, so that they reuse no cached
    table.
    """
    names, median, threads = fit.columns, np.median(x, axis=0), {"num_threads": os.cpu_count()}
    u = np.random.default_rng(0).random((1000, len(names)))
    last = vine.vinecop.order[-1] - 1  # the vine conditions on it directly

    def make_view() -> bnp.Predictive:
        return fit.marginal(names)

    return {
        "`logpdf`, 10,000 rows": (lambda: fit.logpdf(x), lambda: vine.logpdf(x)),
        "`sample`, 100,000 rows": (
            lambda: fit.sample(10**5, seed=0),
            lambda: vine.sample(10**5, **threads),
        ),
        "the same, given a value": (
            lambda: fit.given({names[last]: median[last]}).sample(10**5, seed=0),
            lambda: vine.sample_conditional(np.full((10**5, 1), median[last]), **threads),
        ),
        "the same, given a range": (
            lambda: fit.given({names[0]: (2, None)}).sample(10**5, seed=0),
            None,
        ),
        "`marginal` density of a pair, 10,000 rows": (
            lambda: fit.marginal(names[:2]).pdf(x[:, :2]),
            None,
        ),
        "`cdf`, 10 rows": (lambda: fit.cdf(x[:10]), lambda: vine.cdf(x[:10], **threads)),
        "`exceedance` of a pair, 10 rows": (
            lambda: fit.marginal(names[:2]).exceedance(x[:10, :2]),
            None,
        ),
        "`probability` of a box on a pair": (
            lambda: fit.probability(dict.fromkeys(names[:2], (1, 3))),
            None,
        ),
        "`quantile`": (lambda: make_view().quantile([0.1, 0.9]), lambda: vine.marginal_icdf(u[:2])),
        "`mean`": (lambda: make_view().mean(), None),
        "`curve`, 21 values": (lambda: fit.curve(names[1], names[0]), None),
        "`expect` of a sum": (lambda: fit.expect(lambda rows: rows.sum(axis=1)), None),
        "`copula` density, 1,000 rows": (
            lambda: make_view().copula().pdf(u),
            lambda: vine.vinecop.pdf(u, **threads),
        ),
        "`rosenblatt`, 1,000 rows": (
            lambda: fit.rosenblatt(x[:1000]),
            lambda: vine.rosenblatt(x[:1000]),
        ),
        "`inverse_rosenblatt`, 100 rows": (
            lambda: fit.inverse_rosenblatt(u[:100]),
            lambda: vine.inverse_rosenblatt(u[:100]),
        ),
        "`dependence`": (fit.dependence, None),
        "`clusters`": (fit.clusters, None),
        "`plot`": (lambda: render_figure(fit.plot()), None),
    }


def time_query(query: Callable[[], object] | None) -> str:
    return f"{time_call(query)[0]:.2g}" if query else ""


def main() -> None:
    arguments = parse_arguments(__doc__)
    warnings.simplefilter("ignore")
    data = bnp.datasets.nhanes_diet().iloc[:, -6:]
    fit = bnp.GaussianCopulaMixture().fit(
        data, **{"warmup": 60, "draws": 10} if arguments.quick else {}
    )
    controls = pv.FitControlsVinecop(family_set=[pv.BicopFamily.tll], num_threads=os.cpu_count())
    vine = pv.Vinedist.from_data(data.to_numpy(), controls, supports=[(0, None)] * 6)
    table = [
        {"Query": name, "First call": time_query(query), "Warm": time_query(query)}
        | {
            "pyvinecopulib": min(
                time_query(peer_query), time_query(peer_query), key=lambda text: float(text or 0)
            )
        }
        for name, (query, peer_query) in make_queries(
            fit, vine, np.resize(data, (10_000, 6))
        ).items()
    ]
    publish_table("queries", table, arguments.quick)


if __name__ == "__main__":
    main()
