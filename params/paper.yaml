# The papers' sizes and settings. Meant for a GPU, or for hours on a CPU.
architecture: paper
stride: 1
max_epochs: 500
patience: 30
toy_seeds: [0, 1, 2, 3, 4]
