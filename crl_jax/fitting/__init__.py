"""From checked rows to a fitted model: the steps that run on the host."""
