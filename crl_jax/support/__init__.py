"""Small things that every layer may use, and that know nothing of causal models."""
