"""The real data sets, and which of their columns the benchmarks model."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd


class RealSet(NamedTuple):
    columns: str
    covariates: str = ""
    censored: dict | None = None

    def read(self, directory: Path, name: str) -> tuple[pd.DataFrame, dict]:
        """Return the data set `name` in `directory`, and the `fit` options that describe it."""
        options = {"columns": self.columns.split(), "censored": self.censored}
        return pd.read_csv(directory / f"{name}.csv"), options


REAL_SETS = {
    "galaxies": RealSet("velocity"),
    "airquality": RealSet("ozone solar_r wind temp"),
    "faithful": RealSet("eruptions waiting"),
    "penguins": RealSet(
        "bill_length_mm bill_depth_mm flipper_length_mm body_mass_g", "species sex"
    ),
    "uranium": RealSet("u li co k cs sc ti"),
    "quakes": RealSet("lat long depth"),
    "loss_alae": RealSet("loss alae", censored={"loss": {"right": "censored"}}),
    "eustock_returns": RealSet("dax smi cac ftse"),
    "wave_height_period": RealSet("significant_wave_height zero_crossing_period"),
    "abalone": RealSet(
        "length diameter height whole_weight shucked_weight viscera_weight shell_weight", "sex"
    ),
    "nhanes_diet": RealSet(
        "total_vegetables refined_grains total_protein sodium fatty_acids saturated_fat",
        "sex age race income",
    ),
    "wine_quality": RealSet(
        "fixed_acidity volatile_acidity citric_acid residual_sugar chlorides free_sulfur_dioxide "
        "total_sulfur_dioxide density ph sulphates alcohol",
        "color quality",
    ),
    "gvhd": RealSet("cd4 cd8b cd3 cd8"),
    "diamonds": RealSet("carat price depth table", "cut color clarity"),
}
