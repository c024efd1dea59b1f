"""crl_jax beside Mixscape, perturbVI and PCA on the simulated screen."""
