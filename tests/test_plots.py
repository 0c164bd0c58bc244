import html

import matplotlib.pyplot as plt
import numpy as np
import pytest

import bnpcopula as bnp
from bnpcopula.cli import main
from tests.support import SHORT, fit_without_warnings

MARKUP_NAME = r"<b>$\x_1$</b>"  # invalid mathtext, so rendering fails unless it is escaped


@pytest.fixture(scope="module")
def markup_fit(skewed):
    yield fit_without_warnings(
        bnp.NormalMixture(), skewed.rename(columns={"cost": MARKUP_NAME}), **SHORT
    )
    plt.close("all")


def test_every_plot_shows_a_name_verbatim(markup_fit):
    kinds = ["plot", "plot_margins", "plot_pairs", "plot_copula", "plot_calibration"]
    for figure in [
        markup_fit.plot_curve("score", MARKUP_NAME),
        *(getattr(markup_fit, kind)() for kind in kinds),
    ]:
        figure.canvas.draw()
        assert any(text.get_text() == MARKUP_NAME for text in figure.findobj(plt.Text))


def test_a_margins_line_is_its_density_and_its_bars_are_the_data(markup_fit):
    axes = markup_fit.plot_margins(["score"]).axes[0]
    x, y = axes.lines[0].get_data()
    np.testing.assert_allclose(y, markup_fit.marginal(["score"]).pdf(x))
    heights, edges, _ = axes.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(1, abs=0.02)


def test_the_calibration_check_passes_a_good_fit_and_fails_a_bad_one(markup_fit, skewed):
    def compute_max_deviation(fit):
        return max(np.abs(line.get_ydata()).max() for line in fit.plot_calibration().axes[0].lines)

    underfit = fit_without_warnings(bnp.NormalMixture(truncation=2, extra_dof=1e4), skewed, **SHORT)
    assert (
        compute_max_deviation(markup_fit)
        < 1.358 / len(skewed) ** 0.5
        < compute_max_deviation(underfit)
    )


@pytest.mark.parametrize(("include_data", "plot_count"), [(True, 6), (False, 5)])
def test_the_report_is_one_page_with_no_markup_from_the_data(
    markup_fit, tmp_path, include_data, plot_count
):
    markup_fit.save(tmp_path / "fit.nc", include_data)
    assert main(["report", str(tmp_path / "fit.nc"), "--out", str(tmp_path / "page.html")]) == 0
    page = (tmp_path / "page.html").read_text()
    assert page.count("<img") == page.count('src="data:image/png') == plot_count
    assert html.escape(markup_fit.diagnosis.verdict) in page
    assert html.escape(MARKUP_NAME) in page
    assert not any(text in page for text in ("<b>", "<script", "http:", "https:"))


def test_a_fit_and_a_model_show_in_a_notebook_as_text(markup_fit):
    for shown in (markup_fit, bnp.CopulaRegression([MARKUP_NAME])):
        assert "&lt;b&gt;" in shown._repr_html_()
        assert "<b>" not in shown._repr_html_()
