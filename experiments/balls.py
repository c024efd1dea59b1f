"""The paper's image table: the coordinates of balls, from pictures of them."""

from absl import flags

from crl_jax.checks import check_choice
from crl_jax.config import Config, parse_settings
from experiments import paper
from experiments.launch import FLAGS, launch, seeds
from experiments.results import Results
from experiments.runs import run_balls

flags.DEFINE_integer("balls", 5, "Balls. The paper has 2, 5 and 10.")
flags.DEFINE_integer("n", 25_000, "Images per intervention. The control has 2·balls times as many.")
flags.DEFINE_list("method", ["hybrid"], "Any of hybrid, contrastive, vae.")
flags.DEFINE_string("encoder", "auto", "auto, keypoint, conv or mlp.")
flags.DEFINE_list("config", [], "Fields of crl_jax.Config, as NAME=VALUE,...")


def main() -> None:
    for method in FLAGS.method or [None]:
        check_choice("method", method, ("hybrid", "contrastive", "vae"))
    config, results = Config(**parse_settings(FLAGS.config)), Results(FLAGS.out)
    records = [
        run_balls(results, FLAGS.balls, FLAGS.n, method, seed, config, FLAGS.encoder)
        for seed in seeds()
        for method in FLAGS.method
    ]
    print(f"\n{FLAGS.balls} balls\n\n{paper.table(FLAGS.balls, records)}")


if __name__ == "__main__":
    launch(main)
