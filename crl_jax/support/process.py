"""Process-wide settings. Only entry points call this: importing the library changes nothing."""

import os
from contextlib import suppress
from pathlib import Path

import jax

PLATFORMS = ("cpu", "gpu", "tpu")
CACHE_BYTES = 1 << 30


def _trim_cache(folder: Path) -> None:
    """Remove the programs that were used least lately, down to `CACHE_BYTES`.

    JAX's own limit locks the folder and reads all of it for each new program, and fails on the
    entries that were written without a limit.
    """
    entries, kept = [], 0
    for path in folder.glob("jit_*-cache"):
        # Another process may be trimming too.
        with suppress(OSError):
            status = path.stat()
            entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        if (kept := kept + size) > CACHE_BYTES:
            with suppress(OSError):
                path.unlink()


def use_compilation_cache() -> None:
    """Keep compiled programs in the user's cache folder, unless JAX has one of its own.

    CRL_JAX_CACHE goes before both. It names a folder, or is "off".
    """
    folder = os.environ.get("CRL_JAX_CACHE")
    if folder == "off":
        jax.config.update("jax_compilation_cache_dir", None)
        return
    if not folder and jax.config.values["jax_compilation_cache_dir"]:
        return
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = folder or str(home / "crl_jax")
    _trim_cache(Path(folder))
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
