"""What every experiment's command line shares."""

import gc
import sys
from collections.abc import Callable

from absl import app, flags, logging

from crl_jax import DivergenceError
from crl_jax.support import process
from crl_jax.support.arguments import check_integer

flags.DEFINE_string("out", None, "A folder for results.jsonl and the figures.")
flags.DEFINE_integer("seeds", None, "How many seeds to run.", lower_bound=1)
flags.DEFINE_integer("first_seed", 0, "The first of them.", lower_bound=0)
flags.DEFINE_enum("platform", None, process.PLATFORMS, "Fail unless JAX computes on this.")
FLAGS = flags.FLAGS


def seeds(default: int = 1) -> range:
    check_integer("first_seed", FLAGS.first_seed, 0, 2**30)
    return range(FLAGS.first_seed, FLAGS.first_seed + (FLAGS.seeds or default))


def launch(main: Callable[[], None], prepare: Callable[[], None] = lambda: None) -> None:
    """Run `main`, and turn bad input into a short error. `prepare` runs before JAX starts."""

    def guarded(argv: list[str]) -> None:
        # absl raises every library's log to INFO, which drowns the results.
        if not FLAGS["verbosity"].present:
            logging.set_verbosity(logging.WARNING)
        try:
            if argv[1:]:
                raise ValueError(
                    f"Unexpected argument {argv[1]!r}. Flags are written --name=value."
                )
            process.choose_platform(FLAGS.platform)
            process.use_compilation_cache()
            # Tracing sets off collections, and each would walk all that the imports made.
            gc.freeze()
            prepare()
            process.require_platform(FLAGS.platform)
            main()
        except (ValueError, OSError, DivergenceError) as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(1 if isinstance(error, DivergenceError) else 2)
        except KeyboardInterrupt:
            sys.exit(130)

    app.run(guarded)
