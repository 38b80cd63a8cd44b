"""Messages and files become columns, and columns become a design matrix."""
