"""A program that fits with its rows sharded over every device, and prints the results as JSON."""

import json
import re
import sys
import warnings

import jax

name, *peers = sys.argv[1:]
if peers:
    jax.distributed.initialize(peers[0], 2, int(peers[1]), coordinator_bind_address=peers[0])

import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402

import bnpcopula as bnp  # noqa: E402
from bnpcopula.inference.chains import Chains, advance  # noqa: E402

ROWS = 1001  # not a multiple of the device count
data = pd.DataFrame(bnp.datasets.SkewNormalMixture(2).sample(ROWS).round(1), columns=["a", "b"])
data = data.assign(b=data["b"].mask(data.index % 9 == 0), group=data["a"] > 0)
model = getattr(bnp, name)(*[["group"]] * (name == "CopulaRegression"))
warnings.simplefilter("ignore", bnp.ConvergenceWarning)

plan = model.plan([data], parallel="rows")
chains = Chains(plan.sampler, plan.cells, 1, 0, plan.placement)
with plan.placement.activate():
    chains.set_warmup(0)
    arguments = chains.cells[0], plan.placement.shard_state(chains.states[0]), 1, np.arange(50)
    program = advance.lower(chains.sampler, False, *arguments).compile().as_text()
collective_pattern = r"= (.*?) (all-reduce|all-gather|all-to-all|collective-permute)(?:-start)?\("
fit = model.fit(data, parallel="rows", chains=2, warmup=100, draws=50, thin=2)
result = {
    "devices": jax.device_count(),
    "rows_on_a_device": chains.states[0].rows.values.addressable_shards[0].data.shape[1],
    "collectives": re.findall(collective_pattern, program),
    "log_likelihood": fit.diagnosis.traces["log_likelihood"].to_numpy().tolist(),
    "mean": fit.mean().tolist(),
}
print(json.dumps(result))
