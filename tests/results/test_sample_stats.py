"""The outcome of each update reaches `sample_stats`."""

import numpy as np
import xarray as xr

import bnpcopula as bnp


def test_sample_stats_describe_each_update(fit):
    stats = fit.to_arviz(log_likelihood=False).sample_stats
    assert stats["labels_acceptance_rate"].shape == (2, 50)
    assert 0 < stats["labels_jump_distance"].mean() < 1
    assert 0.5 < stats["sticks_acceptance_rate"].mean() < 1
    assert stats["latent_values_acceptance_rate"].isnull().all()  # the values are exact
    assert ("split_merge_acceptance_rate" in stats) == isinstance(
        fit.model.link, bnp.NormalLinkPrior
    )
    if fit.model.margins:
        rates = stats["margins_acceptance_rate"].mean(["chain", "draw"])
        assert list(rates["column"]) == fit.columns
        np.testing.assert_allclose(rates, 0.7, atol=0.2)  # the target of the adaptation
        assert (stats["margins_step_size"].std("draw") < 1e-12).all()
        is_rejected = stats["margins_jump_distance"] == 0
        error = 0.5 / is_rejected.size**0.5
        assert abs(is_rejected.mean() - (1 - rates.mean())) < 4.5 * error


def test_sample_stats_are_saved(get_fit, tmp_path):
    fit = get_fit("GaussianCopulaMixture")
    fit.save(tmp_path / "fit.nc")
    loaded = bnp.load(tmp_path / "fit.nc")
    xr.testing.assert_equal(*(f.to_arviz(False).sample_stats.to_dataset() for f in (fit, loaded)))
    assert "population" not in loaded.to_arviz(False).children
