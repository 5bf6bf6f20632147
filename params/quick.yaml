# The smallest run that still shows every lesson. `make test` uses it.
assert_claims: true
stride: 10
max_epochs: 40
toy_seeds: [0, 1]
