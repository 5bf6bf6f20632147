"""`architecture="paper"`: the networks of section S.3, kept as the reference."""
