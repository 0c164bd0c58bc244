import numpy as np
import pytest

import bnpcopula as bnp
from bnpcopula.inference import runner, schedule
from tests.support import SHORT


@pytest.mark.parametrize(
    "options",
    [
        {"draws": 10**9},
        {"draws": 10**30},
        {"warmup": 10**9},
        {"thin": 10**6},
        {"draws": 10**4, "chains": 1024},
        {"draws": np.int32(2**16), "thin": np.int32(2**16)},
    ],
    ids=str,
)
def test_an_excessive_length_is_refused_before_sampling(skewed, options):
    with pytest.raises(bnp.InputError, match=f"{next(iter(options))}=.*over the limit"):
        bnp.NormalMixture().plan([skewed], **options)


def test_a_length_at_the_limits_is_accepted():
    assert schedule.Schedule(10, 0, warmup=10**8, draws=10**6, thin=100).sweeps == 2 * 10**8


def test_extend_has_the_same_limits(get_fit):
    with pytest.raises(bnp.InputError, match="over the limit"):
        get_fit("NormalMixture").extend(10**9)


def test_the_size_of_the_kept_draws_is_limited(skewed, monkeypatch):
    # 32 means and precisions in 2 columns, 31 sticks, a scatter matrix and 2 scalars.
    expected = SHORT["chains"] * SHORT["draws"] * (32 * (2 + 4) + 31 + 4 + 2)
    monkeypatch.setattr(runner, "MAX_KEPT_NUMBERS", expected - 1)
    with pytest.raises(bnp.InputError, match=f"keep {expected:,} parameter values"):
        bnp.NormalMixture().fit(skewed, **SHORT)
