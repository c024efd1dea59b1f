import jax

from crl_jax.cli import main


def test_off_also_turns_off_the_cache_that_jax_was_given(tmp_path, monkeypatch):
    before = jax.config.jax_compilation_cache_dir
    monkeypatch.setenv("CRL_JAX_CACHE", "off")
    try:
        # The cache is chosen before the flags are checked, and so nothing is compiled.
        assert before and main(["simulate", "--d=0", f"--out={tmp_path}"]) == 2
        assert jax.config.jax_compilation_cache_dir is None
    finally:
        jax.config.update("jax_compilation_cache_dir", before)
