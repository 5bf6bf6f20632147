"""`architecture="paper"`: LucidAtlas as published (Jiao et al.). Read the files in this order, beside the paper.

    File          In the paper              What
    networks      Eq. 3, 4, 5; Fig. S.4     the terms f_i, their loss, and monotone networks
    dependence    Eq. 7; Fig. S.5           the networks g_i, for p(c | c_i)
    marginal      Eq. 6, 9 to 14            the response given one covariate alone
    imputation    section 3.4.1             an empty covariate, from the surest g_i
    model         Eq. 8                     all of these as one model
    training      Table S.9                 the training loop
    fitting       sections 3.4.1, S.5       first the g_i, and then the f_i

Section 3.4.2, the next visit, is the same for both architectures, and is in ../visits.py.

The names are the paper's: c holds the N covariates, x is the position and y the response. L counts Monte Carlo draws.
Comments that start with "Ours" mark where we depart from the paper, and docs/papers.md lists them all.

Six small records come from the folder above, and this is all that you need to know of them:

    Column        one covariate. A number is standardised, and a category is coded 0, 1, 2 and has `levels`. `width`
                  counts a network's inputs for it, `low` and `high` are its range, and `snap` gives the nearest values
                  that it can take. If it is `discrete`, those are its `values`, which occur with their `shares`
    Schema        the lists of those columns: `covariates`, and `positions`, of which there is one or none
    Rows          a table: row k has the covariates c[scan[k]], NaN where empty, and the position x[place[k]].
                  A scan is one visit of one subject, and a place is one distinct position
    Moments       a mean and a variance
    Marginal      a mean, an expected variance and the variance of the mean. Its `variance` adds the two: Eq. 10
    Distribution  a location and a scale for each row. With the plain `Family()` it is the normal distribution
"""
