"""Remake docs/results.md, in about an hour on two cores. Run again, it goes on where it was.

A line of `page.md` such as `@ benchmarks.speed` becomes that command's output. Commands marked `@`
run side by side with a core each. Those marked `@@` then run alone, with every core.
"""

import os
import platform
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from queue import SimpleQueue

from crl_jax.bench.fingerprints import library_digest
from crl_jax.support.atomic import replacing, writable_folder
from experiments.launch import FLAGS, launch

_COMMAND = re.compile(r"^(@@?) (.*)$", re.MULTILINE)


def _machine() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of an {(names or [platform.machine()])[0]}, with JAX {version('jax')}"


def _output(command: str, folder: Path, core: int | None = None) -> str:
    path = folder / f"{re.sub(r'[^a-z0-9]+', '_', command)}.md"
    if not path.exists():
        print(f"Running {command}", file=sys.stderr, flush=True)
        module, *own = os.path.expandvars(command).split()
        pinned = [] if core is None else ["taskset", "-c", str(core)]
        shared = f"--first_seed={FLAGS.first_seed}", f"--out={folder / module}"
        done = subprocess.run(
            [*pinned, sys.executable, "-m", module, *shared, *own], capture_output=True, text=True
        )
        if done.returncode:
            raise ValueError(f"{command} failed:\n{done.stderr[-2000:]}")
        with replacing(path) as scratch:
            scratch.write_text(done.stdout.strip(), "utf-8")
    # A command's own headings would break the page's.
    return re.sub(r"^#+ (.*)", r"**\1**", path.read_text("utf-8"), flags=re.MULTILINE)


def main() -> None:
    if not os.environ.get("CRL_JAX_DATA"):
        raise ValueError("Set CRL_JAX_DATA to the folder of the real data: see docs/bench.md.")
    if not os.environ.get("RELEASE"):
        raise ValueError("Set RELEASE to a checkout of 09545e8, as `git worktree add` makes one.")
    # Figures of other code must not get onto the page.
    folder = writable_folder(Path(FLAGS.out, f"{library_digest()[:12]}-{FLAGS.first_seed}"))
    page, free = Path(__file__).with_name("page.md").read_text("utf-8"), SimpleQueue[int]()
    for core in os.sched_getaffinity(0):
        free.put(core)

    def on_one_core(command: str) -> None:
        core = free.get()
        try:
            _output(command, folder, core)
        finally:
            free.put(core)

    with ThreadPoolExecutor(free.qsize()) as pool:
        list(pool.map(on_one_core, [text for mark, text in _COMMAND.findall(page) if mark == "@"]))
    page = _COMMAND.sub(lambda line: f"`python -m {line[2]}`\n\n{_output(line[2], folder)}", page)
    with replacing(Path(__file__).parents[2] / "docs" / "results.md") as scratch:
        page = page.replace("$MACHINE", _machine()).replace("$SEED", str(FLAGS.first_seed))
        scratch.write_text(page, "utf-8")


if __name__ == "__main__":
    FLAGS.set_default("out", "results/page")
    FLAGS.set_default("first_seed", 7000)
    FLAGS.set_default("platform", "cpu")
    launch(main)
