"""The figures of Buchholz, Rajendran et al. (NeurIPS 2023), and tables with ours beside them."""

from collections.abc import Iterable, Iterator, Sequence

from crl_jax.simulate import Design
from crl_jax.support.results import Record, markdown, markdown_lines
from experiments.results import METRICS, metric_cells, verdict_cell

# SHD (of the top k weights), AUROC, MCC and R².
PUBLISHED: dict[Design | int, dict[str, str]] = {
    Design(d=5, dim_x=20): {
        "contrastive": "1.8 ± 0.5, 0.97 ± 0.01, 0.97 ± 0.00, 0.96 ± 0.00",
        "vae": "10.0 ± 0.0, 0.50 ± 0.00, 0.48 ± 0.03, 0.57 ± 0.07",
        "linear": "10.6 ± 1.9, 0.48 ± 0.11, 0.32 ± 0.03, 0.34 ± 0.06",
    },
    Design(d=10, dim_x=100): {
        "contrastive": "1.6 ± 0.5, 1.00 ± 0.00, 0.98 ± 0.00, 0.97 ± 0.00",
        "vae": "18.6 ± 0.9, 0.50 ± 0.00, 0.62 ± 0.02, 0.78 ± 0.01",
        "linear": "28.4 ± 2.1, 0.51 ± 0.04, 0.17 ± 0.03, 0.13 ± 0.03",
    },
    2: {
        "contrastive": "1.4 ± 0.4, 0.95 ± 0.03, 0.87 ± 0.03, 0.84 ± 0.03",
        "vae": "6.0 ± 0.0, 0.50 ± 0.00, 0.19 ± 0.06, 0.16 ± 0.08",
    },
    5: {
        "contrastive": "2.0 ± 0.3, 1.00 ± 0.00, 0.94 ± 0.01, 0.91 ± 0.01",
        "vae": "18.6 ± 0.9, 0.50 ± 0.00, 0.31 ± 0.02, 0.36 ± 0.03",
    },
    10: {
        "contrastive": "11.0 ± 3.3, 0.98 ± 0.02, 0.89 ± 0.01, 0.83 ± 0.01",
        "vae": "37.2 ± 3.1, 0.50 ± 0.00, 0.22 ± 0.01, 0.33 ± 0.02",
    },
}


_HEADER = ("method", "seeds", *METRICS, "verdicts")


def _rows(setting: Design | int, methods: Iterable[Sequence[Record]]) -> Iterator[list[str]]:
    for own in methods:
        yield [own[0]["method"], str(len(own)), *metric_cells(own), verdict_cell(own)]
    for method, figures in PUBLISHED.get(setting, {}).items():
        yield [f"paper: {method}", "-", "-", *figures.split(", "), "-", "-"]


def table(setting: Design | int, records: Sequence[Record]) -> str:
    """Tabulate each method's runs, then the paper's rows for this design or number of balls."""
    names = dict.fromkeys(record["method"] for record in records)
    methods = ([record for record in records if record["method"] == name] for name in names)
    return markdown(_HEADER, _rows(setting, methods))


def lines(setting: Design | int, methods: Iterable[Sequence[Record]]) -> Iterator[str]:
    """Yield those of `table`, each as soon as the runs of its method have come."""
    return markdown_lines(_HEADER, _rows(setting, methods), [18, 5, *[13] * len(METRICS), 8])
