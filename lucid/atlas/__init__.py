"""LucidAtlas (Jiao et al.): what is normal along an anatomy, given a person's covariates.

estimator       `Atlas`, the methods that users call
columns, schema, rows
                from the user's table to arrays
architecture    what a model must offer. `paper` is the published one, and `lowrank` our default
distribution, family
                what a model returns: the response's distribution in each row
fitting, screening, concurvity
                the checks around a fit
effects, visits, controls
                reading a fitted model; one person over time; a new site
format1         opens the files of format 1
"""

from lucid.atlas.estimator import Atlas

__all__ = ["Atlas"]
