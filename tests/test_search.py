from types import SimpleNamespace

import jax
import pytest

from crl_jax import CausalRepresentation, Config
from crl_jax.fitting.search import _Search
from crl_jax.metrics import mcc
from crl_jax.simulate import Design, simulate


def attempt(flaw, cost):
    evidence = SimpleNamespace(flaw=flaw, suspect=flaw > 0.005, reconstruction=0.01)
    size = SimpleNamespace(latents=3, d=3)
    return SimpleNamespace(evidence=evidence, cost=cost, architecture=size, structure=size)


@pytest.mark.parametrize(
    ("script", "kept", "trained"),
    [
        pytest.param([(0.001, 1), (0.001, 0), (0.001, 0)], 0, 0, id="sound"),
        pytest.param([(0.02, 1), (0.002, 0), (0.001, -1)], 1, 1, id="mended at once"),
        pytest.param([(0.02, 1), (0.03, 2), (0.002, 0)], 2, 2, id="mended at last"),
        pytest.param([(0.02, 1), (0.03, 2), (0.02, 3)], 0, 2, id="never bettered"),
        pytest.param([(0.2, 1), (0.15, 0), (0.1, 0)], 0, 1, id="the data's own flaw"),
        pytest.param([(0.2, 1), (0.06, 0), (0.004, -1)], 2, 2, id="a gross fold"),
    ],
)
def test_repairs_go_on_only_while_they_can_help(script, kept, trained):
    attempts, repairs = [attempt(*pair) for pair in script], []

    def more(latents, repair):
        repairs.append(latents)
        return [attempts[repair]]

    config = Config(max_repairs=2)
    search = _Search(SimpleNamespace(shape=(10,), is_table=True, n_context=None, config=config))
    search.more = more
    assert search.repaired(attempts[0]) is attempts[kept]
    assert repairs == [3, 4][:trained]


def test_a_repair_mends_a_fit_that_was_cut_short():
    data = simulate(jax.random.key(0), Design(d=3, dim_x=30, n=4000, mixing="waves"))

    def score(repairs):
        config = Config(steps=200, learning_rate=0.003, max_repairs=repairs)
        model = CausalRepresentation(n_latents=3, n_context=0, config=config, random_state=0)
        return mcc(data.z_test, model.fit(*data.table()).transform(data.x_test))

    assert score(0) < 0.97 < score(1)
