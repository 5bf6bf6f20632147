"""`architecture="lowrank"`, the default: penalised splines that choose their own smoothness."""
