# Real MRI of the hippocampus. Downloaded, or read from LUCID_DATA/Task04_Hippocampus.
# `lucid run 07 -f params/hippocampus.yaml` compares the variants on it, which takes hours on a CPU.
notebooks: ["06", "09", "10"]
shape_dataset: hippocampus
encoder: compact
augmentation: 1.0
likelihood_weight: 0.1
shape_epochs: 160
segmentation_steps: 1200
variant: be-cd
