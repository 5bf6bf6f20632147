"""The reference runs of ShapeNet. Each row goes to outputs/reference/ as soon as it is known.

python tests/benchmarks/shapes.py supershapes   # all six variants, four seeds
python tests/benchmarks/shapes.py hippocampus   # the default variant, three seeds
"""

import argparse
import sys
from pathlib import Path

from lucid import ShapeNet
from lucid.data import load_hippocampus, simulate_supershapes
from lucid.evaluation import shape_cohorts, shapes
from lucid.shape.statistics import model_quality

sys.path.append(str(Path(__file__).parents[2] / "notebooks"))
import shape_baselines

REFERENCE = Path("outputs/reference")

# Supershapes are aligned and plentiful, and the paper holds back 100 of its 1100 training images.
SUPERSHAPE_SETTINGS = {
    "encoder": "strided",
    "augmentation": 0,
    "normal_weight": 0,
    "likelihood_weight": 1,
    "max_epochs": 40,
    "validation_fraction": 1 / 11,
}


def supershape_nets():
    """Four runs of each batch ensemble. The networks of the naive ensembles are the four runs of "vib" and "cd"."""
    runs = [("be-cd", 0), ("ne", 0), ("ne-cd", 0), ("be", 0)]
    for seed in (1, 2, 3):
        runs += [("be-cd", seed), ("be", seed)]
    return [ShapeNet(variant, random_state=seed, **SUPERSHAPE_SETTINGS) for variant, seed in runs]


def main(experiment):
    if experiment == "supershapes":
        cohort = simulate_supershapes()
        nets = supershape_nets()
    else:
        cohort = load_hippocampus()
        nets = [ShapeNet(random_state=seed) for seed in range(3)]
    degrees = shapes.outlier_degrees(cohort)
    train, test = shape_cohorts.with_points(cohort).split()
    results = {(name, 0): scores for name, scores in shape_baselines.baselines(train, test).items()}
    if experiment == "hippocampus":
        results["correspondences", 0] = shapes.case_scores(test.points, test)
        model_quality(train.points, test.points).round(4).to_csv(REFERENCE / "hippocampus_correspondences.csv")
    for net in nets:
        results |= shape_baselines.fit_and_score(net, train, test)
        table = shape_baselines.table(results, degrees).rename_axis(["method", "seed"])
        table.round(4).to_csv(REFERENCE / f"shapes_{experiment}.csv")
    print(table.round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=["supershapes", "hippocampus"])
    main(parser.parse_args().experiment)
