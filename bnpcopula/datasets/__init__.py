"""Example data sets that are included in the package."""

from importlib.resources import files

import pandas as pd

from bnpcopula.datasets.simulated import SkewNormalMixture

__all__ = ["SkewNormalMixture", "nhanes_diet", "penguins", "waves"]


def penguins() -> pd.DataFrame:
    """Return measurements of 344 penguins at Palmer Station, Antarctica.

    Collected by Gorman, Williams and Fraser (2014) for the Palmer Station LTER, and published
    under CC0 in the R package palmerpenguins (Horst, Hill and Gorman).
    """
    with (files(__name__) / "penguins.csv").open("rb") as file:
        return pd.read_csv(file)


def nhanes_diet() -> pd.DataFrame:
    """Return six dietary amounts, sex, age, race and income of 6,307 people in the US.

    From NHANES 2017-2018 (CDC, National Center for Health Statistics) and the Food Patterns
    Equivalents Database (USDA), both in the public domain. Each amount is the mean of two days'
    recalls. There are no survey weights, so it describes the sample and not the population.
    """
    with (files(__name__) / "nhanes_diet.csv.gz").open("rb") as file:
        return pd.read_csv(file, compression="gzip")


def waves() -> pd.DataFrame:
    """Return significant wave height (m) and zero-crossing period (s) at 2,990 times, 1996-2005.

    From buoy 44007 of NOAA's National Data Buoy Center, in the public domain, by way of data set A
    of the environmental contour benchmark of Haselsteiner and others. The hourly records are
    thinned to at least 28 hours apart, which leaves a lag-1 autocorrelation of 0.3.
    """
    with (files(__name__) / "waves.csv.gz").open("rb") as file:
        return pd.read_csv(file, compression="gzip")
