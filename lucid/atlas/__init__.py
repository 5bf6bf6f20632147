"""LucidAtlas (Jiao et al.): what is normal along an anatomy, given a person's covariates."""

from lucid.atlas.estimator import Atlas

__all__ = ["Atlas"]
