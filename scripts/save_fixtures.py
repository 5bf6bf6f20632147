"""Fit one small model of each kind to simulated data, and keep it with its answers in tests/saved/vN/.

Later versions must open these files and give the same answers, so a folder that exists is never written again.

python scripts/save_fixtures.py
"""

import json
import sys
from pathlib import Path

from scipy.ndimage import gaussian_filter

import lucid
from lucid.data import simulate_airway, simulate_organs
from lucid.storage import FORMAT_VERSION
from lucid.surfaces import triangulate

sys.path.append(str(tests := Path(__file__).parents[1] / "tests"))
from test_saved_files import answers

(folder := tests / "saved" / f"v{FORMAT_VERSION}").mkdir(parents=True)
airway, organs = simulate_airway(n_depths=12), simulate_organs(n_images=200)
people = organs.people[["age", "sex"]]
roles = airway.roles | {"monotonic": airway.monotonic, "random_state": 0}
net = lucid.ShapeNet(image_size=12, latent_size=4, n_members=2, max_epochs=40, augmentation=0, random_state=0)
net.fit(organs.images, organs.points[:, ::8], organs.affines)
shape_atlas = lucid.ShapeAtlas(lucid.Atlas(n_members=0, random_state=0))
shape_atlas.fit(organs.points[:, ::8], triangulate(organs.points[0, ::8]), people)
models = {
    "atlas": lucid.Atlas(**roles, n_members=2).fit(airway.X, airway.y),
    "paper_atlas": lucid.Atlas(**roles, architecture="paper", max_epochs=3).fit(airway.X, airway.y),
    "shapenet": net,
    "shape_atlas": shape_atlas.calibrate(net.predict(organs.images, organs.affines), organs.points[:, ::8], people),
    "segmenter": lucid.Segmenter(n_steps=60, width=4, patch_size=16, learning_rate=0.02, random_state=0),
}
models["segmenter"].fit(organs.images[:4], [gaussian_filter(image, 1) > 0.5 for image in organs.images[:4]])
for name, model in models.items():
    model.save(folder / f"{name}.safetensors")
(folder / "answers.json").write_text(json.dumps(answers(models), indent=1), encoding="utf-8")
