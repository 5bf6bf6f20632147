"""The segmentation of the real hippocampi. Needs LUCID_DATA, or a download.

python tests/benchmarks/anatomy.py
"""

import time

import pandas as pd

from lucid import Segmenter
from lucid.anatomy.segmentation import dice
from lucid.data import load_hippocampus

train, test = load_hippocampus().split()
rows = {}
for seed in range(3):
    start = time.process_time()
    segmenter = Segmenter(random_state=seed).fit(train.images, train.masks, train.affines)
    predicted = segmenter.predict(test.images, test.affines)
    overlaps = pd.Series(map(dice, predicted, test.masks))
    rows[seed] = {"Dice": overlaps.mean(), "worst": overlaps.min(), "CPU seconds": time.process_time() - start}
    table = pd.DataFrame(rows).T.rename_axis("seed")
    table.round(4).to_csv("outputs/reference/segmentation_hippocampus.csv")
print(table)
