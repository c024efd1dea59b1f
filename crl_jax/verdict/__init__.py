"""Whether to trust a fit, from held-out evidence alone."""
