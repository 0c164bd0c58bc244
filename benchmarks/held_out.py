"""Cross-validated log density on every real data set, compared with other estimators."""

from common import parse_arguments, publish_table
from real_sets import REAL_SETS
from scoring import format_comparison, make_folds, read_continuous_rows, score_every_method


def main() -> None:
    arguments = parse_arguments(__doc__, needs_data=True, resumes=True)
    names = list(REAL_SETS)[: 1 if arguments.quick else None]
    rows = {name: read_continuous_rows(arguments.data, name) for name in names}
    scores = score_every_method({name: make_folds(rows[name]) for name in names}, arguments.keep)
    table = [
        {"Data": "{}, {:,} x {}".format(name, *rows[name].shape)} | format_comparison(scores[name])
        for name in names
    ]
    publish_table("held_out", table, arguments.quick)


if __name__ == "__main__":
    main()
