"""Each density model's queries, against large samples from the same fit."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bnpcopula as bnp
from bnpcopula.queries import clusters
from tests.queries.checks import QueryChecks
from tests.support import SHORT, fit_without_warnings


class TestQueries(QueryChecks):
    @pytest.fixture
    def joint(self, fit):
        return fit


def test_a_bound_keeps_its_mass_in_every_query(skewed):
    floored = skewed.assign(cost=(skewed["cost"] - 3000).clip(0))
    fit = fit_without_warnings(bnp.NormalMixture(), floored, **SHORT)
    zero = fit.probability({"cost": (0, 0)})
    assert zero == pytest.approx((floored["cost"] == 0).mean(), abs=0.05)
    assert fit.exceedance([0, np.nan])[0] == pytest.approx(1 - zero)
    assert fit.quantile(0.9 * zero)["cost"].item() == 0 < fit.quantile(1.1 * zero)["cost"].item()
    assert fit.given({"cost": 0}).pdf(1.0)[0] * zero == pytest.approx(fit.pdf([0, 1.0])[0])
    assert abs(fit.mean()["cost"] - floored["cost"].mean()) < 2 * floored["cost"].sem()
    with pytest.raises(bnp.InputError, match=r"'cost' cannot be \(-5, -1\): its bounds are"):
        fit.given({"cost": (-5, -1)})


def test_clusters_are_recovered_and_a_row_between_them_is_uncertain():
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2], [150, 100, 50])
    values = np.array([[0, 0], [8, 0], [0, 9]])[truth] + rng.normal(size=(300, 2))
    values[0] = 4, 0
    frame = pd.DataFrame(values, [f"row {i}" for i in range(300)], ["a", "b"])
    assignments = fit_without_warnings(bnp.NormalMixture(), frame, **SHORT).clusters()
    assert assignments.index.equals(frame.index)
    assert adjusted_rand_score(truth[1:], assignments["cluster"][1:]) > 0.98
    assert assignments["cluster"].iloc[[1, 200, 299]].tolist() == [0, 1, 2]
    assert assignments["certainty"].iloc[0] < 0.9 < assignments["certainty"].median()


def test_the_point_partition_has_the_least_loss_of_all_partitions():
    rng = np.random.default_rng(0)
    labels = np.where(rng.random((40, 6)) < 0.75, [0, 0, 0, 1, 1, 2], rng.integers(4, size=(40, 6)))

    def compute_loss(point):
        point_pairs, sampled_pairs = point[:, None] == point, labels[:, :, None] == labels[:, None]
        return (
            np.log(point_pairs.sum(axis=1))
            - 2 * np.log((point_pairs & sampled_pairs).sum(axis=2)).mean(axis=0)
        ).sum()

    best = min(compute_loss(np.array(point)) for point in np.ndindex(1, 2, 3, 4, 5, 6))
    assert compute_loss(clusters.find_point_partition(labels)[0]) == pytest.approx(best)


def test_compare_ranks_fits_and_refuses_incomparable_ones(get_fit, skewed):
    good = get_fit("NormalMixture")
    underfit = fit_without_warnings(bnp.NormalMixture(truncation=2, extra_dof=1e4), skewed, **SHORT)
    table = bnp.compare(underfit=underfit, good=good)
    assert list(table.index) == ["good", "underfit"]
    assert table["difference"]["underfit"] < -2 * table["difference_se"]["underfit"] < 0
    assert 0 < good.logpdf(skewed).sum() - table["elpd_loo"]["good"] < 30
    assert set(bnp.compare([good, underfit]).index) == {"NormalMixture 1", "NormalMixture 2"}
    with pytest.raises(bnp.InputError, match="different rows"):
        bnp.compare(good, fit_without_warnings(bnp.NormalMixture(), skewed * 2, **SHORT))
    with pytest.raises(bnp.InputError, match="read 'cost' differently"):
        bnp.compare(
            good, fit_without_warnings(bnp.NormalMixture(), skewed, resolution={"cost": 1}, **SHORT)
        )


@pytest.mark.filterwarnings("ignore::bnpcopula.ConvergenceWarning")
def test_the_adapter_works_in_pipelines_and_cross_validation(get_fit, skewed):
    adapter = bnp.DensityEstimator(bnp.NormalMixture(), chains=2, warmup=300, draws=50, thin=6)
    scores = cross_val_score(
        make_pipeline(StandardScaler(), adapter), skewed.loc[[*range(300)] * 2], cv=2
    )
    assert (scores > -np.log(2 * np.pi * np.e)).all()  # the score of independent normals
    restored = pickle.loads(pickle.dumps(adapter.fit(skewed)))
    expected = get_fit("NormalMixture").logpdf(skewed)
    np.testing.assert_array_equal(restored.score_samples(skewed), expected)
    assert restored.sample(5, random_state=1).equals(adapter.sample(5, random_state=1))
