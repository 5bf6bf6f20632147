"""PCNtoolkit's Bayesian linear regression (BLR) on each measure of a table, for centiles.py. It needs no lucid.

python centiles_pcntoolkit.py table.csv scores.csv "warped BLR"

The table has measure, age, sex, site, value and held_out. The scores are each measure's held-out NLL, in its own units,
and the CPU seconds of its fit.
"""

import argparse
import tempfile
import time
import warnings

import numpy as np
import pandas as pd
from pcntoolkit import BLR, BsplineBasisFunction, NormativeModel, NormData
from pcntoolkit.util.output import Output

WARP = {"warp_name": "warpsinharcsinh"}
# The last is the model with batch effects of PCNtoolkit's BLR tutorial. On skewed volumes the warp does better with
# `warp_reparam`, so the others have it. The peer's figure is the best of these.
SETUPS = {
    "BLR": {"fixed_effect_var": True},
    "BLR, one variance for all batches": {},
    "warped BLR": WARP | {"warp_reparam": True, "fixed_effect_var": True},
    "warped BLR, one variance for all batches": WARP | {"warp_reparam": True},
    "warped BLR of the tutorial": WARP | {"fixed_effect_slope": True, "fixed_effect_var_slope": True},
}


class FitOnly(NormativeModel):
    """`fit` ends by predicting the training rows, which is left out so that only the fit is timed."""

    def predict(self, data):
        return data


def normative_model(setup, folder):
    """Every set-up has a spline of age for the mean, a variance that follows age, and an offset for each batch."""
    spline = BsplineBasisFunction(degree=3, nknots=5)
    regression = BLR(basis_function_mean=spline, heteroskedastic=True, fixed_effect=True, **SETUPS[setup])
    no_reports = dict.fromkeys(["savemodel", "evaluate_model", "saveresults", "saveplots"], False)
    return FitOnly(regression, inscaler="standardize", outscaler="standardize", save_dir=folder, **no_reports)


def norm_data(rows):
    return NormData.from_dataframe("rows", rows, ["age"], batch_effects=["sex", "site"], response_vars=["value"])


def log_density(model, rows):
    """In the measure's units. PCNtoolkit's `logp` has the slope of the warp, but not that of the standardisation."""
    standardised = model.compute_logp(norm_data(rows))["logp"].to_numpy().ravel()
    return standardised - np.log(model.outscalers["value"].s)


def score(model, rows):
    train = norm_data(rows[~rows["held_out"]])
    start = time.process_time()
    model.fit(train)
    seconds = time.process_time() - start
    return {"NLL": -log_density(model, rows[rows["held_out"]]).mean(), "CPU seconds": seconds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("scores")
    parser.add_argument("setup", choices=SETUPS)
    options = parser.parse_args()
    Output.set_show_messages(False)
    warnings.simplefilter("ignore")  # the optimiser reports each ill-conditioned step that it tries
    scores = {}
    with tempfile.TemporaryDirectory() as folder:
        for measure, rows in pd.read_csv(options.table).groupby("measure", sort=False):
            scores[measure] = score(normative_model(options.setup, folder), rows)
    pd.DataFrame(scores).T.to_csv(options.scores)
