"""Modules run as commands, each in a process of its own that does not wait for imports."""

import gc
import multiprocessing
import os
import runpy
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
# None of these starts JAX's back end or defines a flag of the experiments.
_PRELOADED = ["crl_jax.estimator", "experiments.figures", "experiments.runs"]


def _run(arguments, folder, log_compiles, env):
    import jax

    os.environ.update(env)
    gc.freeze()
    gc.set_threshold(50_000)
    for stream, name in enumerate(("stdout", "stderr"), 1):
        os.dup2(os.open(folder / name, os.O_WRONLY), stream)
    jax.config.update("jax_log_compiles", log_compiles)
    os.chdir(ROOT)
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


class Command:
    def __init__(self, context, arguments, folder, log_compiles, env):
        self._folder = folder
        for name in ("stdout", "stderr"):
            (folder / name).touch()
        self.process = context.Process(target=_run, args=(arguments, folder, log_compiles, env))
        self.process.start()

    def finish(self, timeout=400):
        self.process.join(timeout)
        self.process.kill()
        self.process.join()
        self.returncode = self.process.exitcode
        self.stdout, self.stderr = ((self._folder / n).read_text() for n in ("stdout", "stderr"))
        return self


class Launcher:
    def __init__(self, folders):
        self._folders, self._context = folders, multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(_PRELOADED)

    def __call__(self, *arguments, wait=True, log_compiles=False, env=()):
        folder = self._folders.mktemp("command")
        command = Command(self._context, list(map(str, arguments)), folder, log_compiles, env)
        return command.finish() if wait else command
