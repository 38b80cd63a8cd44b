"""Late labels: a row and its label come as two halves, which are joined by id."""
