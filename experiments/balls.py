"""The paper's image table: the coordinates of balls, from pictures of them."""

from absl import flags

from crl_jax.support.own_code import resolve
from experiments import fit_flags, paper
from experiments.launch import FLAGS, launch, seeds
from experiments.results import Results
from experiments.runs import run_balls

flags.DEFINE_integer("balls", 5, "Balls. The paper has 2, 5 and 10.")
flags.DEFINE_integer("n", 25_000, "Images per intervention. The control has 2·balls times as many.")
flags.DEFINE_string("mixing", None, "Your own function to draw them, as package.module:name.")


def main() -> None:
    if FLAGS.mixing is not None and not callable(resolve(FLAGS.mixing)):
        raise ValueError(f"--mixing={FLAGS.mixing} is no function. Write package.module:name.")
    fits = fit_flags.fits()
    for fit in fits:
        fit.check(2 * FLAGS.balls, None)
    results = Results(FLAGS.out)
    records = [
        run_balls(results, FLAGS.balls, FLAGS.n, fit, seed, FLAGS.mixing)
        for seed in seeds()
        for fit in fits
    ]
    print(f"\n{FLAGS.balls} balls\n\n{paper.table(0 if FLAGS.mixing else FLAGS.balls, records)}")


if __name__ == "__main__":
    launch(main)
