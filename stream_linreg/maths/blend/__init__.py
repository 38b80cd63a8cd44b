"""The served blend: the all-history fit plus the corrections that have lately been right.

Each correction is linear in the row, so the blend is one linear model. Every block is predicted
before it is learned, and the corrections' weights are the non-negative least-squares fit to the
all-history fit's recent errors. On a steady stream no correction helps, and they go to 0.

Rows hold the label in column 0. A plane holds its intercept there. Half-lives are in rows.
"""
