"""What joins data, models and figures: evaluation, the notebooks' helper and their runner."""
