"""Process-wide settings. Only entry points call this: importing the library changes nothing."""

import os
from pathlib import Path

import jax

PLATFORMS = ("cpu", "gpu", "tpu")


def use_compilation_cache() -> None:
    """Keep compiled programs in the user's cache folder, unless CRL_JAX_CACHE is "off".

    Any other value of CRL_JAX_CACHE names the folder.
    """
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = os.environ.get("CRL_JAX_CACHE") or str(home / "crl_jax")
    if folder != "off":
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


def choose_platform(platform: str | None) -> None:
    """Prepare to run on `platform`. Call it before anything touches a device."""
    if platform == "cpu":
        jax.config.update("jax_platforms", "cpu")


def require_platform(platform: str | None) -> None:
    """Raise unless JAX computes on `platform`. None accepts any."""
    if platform is not None and jax.default_backend() != platform:
        extra = {"gpu": "cuda"}.get(platform, platform)
        raise ValueError(
            f"--platform={platform}, but JAX finds no such device, only {jax.default_backend()}. "
            f'On a machine that has one, install with pip install ".[{extra}]".'
        )
