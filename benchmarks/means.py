"""The fitted mean of every real column, compared with the sample mean."""

import warnings

from common import parse_arguments, publish_table
from real_sets import REAL_SETS

import bnpcopula as bnp

LENGTH = {"chains": 2, "warmup": 300, "draws": 50, "thin": 4}


def main() -> None:
    arguments = parse_arguments(__doc__, needs_data=True)
    warnings.simplefilter("ignore", bnp.ConvergenceWarning)
    table = []
    for name, real_set in list(REAL_SETS.items())[: 1 if arguments.quick else None]:
        data, data_options = real_set.read(arguments.data, name)
        fit = bnp.GaussianCopulaMixture().fit(data, **data_options, **LENGTH)
        z_scores = (fit.mean() - data[fit.columns].mean()) / fit.mean(per_draw=True).std(axis=0)
        worst = z_scores.abs().idxmax()
        table.append(
            {
                "Data": name,
                "Columns": len(z_scores),
                "Largest gap": f"{z_scores[worst]:+.2f}",
                "In": worst,
            }
        )
    publish_table("means", table, arguments.quick)


if __name__ == "__main__":
    main()
