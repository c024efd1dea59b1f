"""Statistics of scores that need no causal model: factors, effects, groups and responders."""
