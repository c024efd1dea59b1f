"""A sweep against as many cold processes."""

import tempfile

from absl import flags

from benchmarks.process import measure
from experiments.launch import FLAGS, launch, seeds

flags.DEFINE_integer("d", 5, "Latents.")
flags.DEFINE_integer("processes", 16, "Cold processes to time. 0 skips them.")


def main() -> None:
    common = [f"--d={FLAGS.d}", "--method=hybrid", f"--platform={FLAGS.device}"]
    with tempfile.TemporaryDirectory() as out:
        chosen = f"--seeds={len(seeds(16))}", f"--first_seed={FLAGS.first_seed}"
        sweep = measure("-m", "experiments.sweep", *common, *chosen, f"--out={out}")
    print(f"A sweep of {len(seeds(16))} runs: {sweep.seconds:.1f} s, {sweep.gigabytes:.2f} GB")
    single = ["-m", "experiments.synthetic", *common]
    chosen_seeds = range(FLAGS.first_seed, FLAGS.first_seed + FLAGS.processes)
    times = [measure(*single, f"--first_seed={seed}").seconds for seed in chosen_seeds]
    if times:
        print(f"{len(times)} cold processes: {sum(times):.1f} s")


if __name__ == "__main__":
    flags.DEFINE_enum("device", "cpu", ["cpu", "gpu", "tpu"], "Where the timed processes compute.")
    # This process only waits, and must leave the accelerator's memory to those that it times.
    FLAGS.set_default("platform", "cpu")
    launch(main)
