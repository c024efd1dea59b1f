"""Means and paired intervals of a table of fits, and their Markdown and LaTeX."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from crl_jax.support.arguments import check_choice
from crl_jax.support.results import markdown

_LEVEL = 0.95
# Each column's heading and format.
_SHOWN = {
    "fits": ("Fits", ".0f"),
    "mcc": ("MCC", ".3f"),
    "ceiling": ("Ceiling", ".3f"),
    "shd": ("SHD", ".1f"),
    "solved": ("Solved", ".0%"),
    "wrong_ok": ("Wrong but ok", ".0%"),
    "seconds": ("Seconds", ".1f"),
    "mcc_difference": ("MCC difference", "+.3f"),
    "shd_difference": ("SHD difference", "+.1f"),
}


def _text(value: Any, form: str) -> str:
    return "" if pd.isna(value) else format(value, form)


class Summary(pd.DataFrame):
    """A DataFrame whose Markdown and LaTeX are rounded and escaped, with an interval in a cell."""

    @property
    def _constructor(self) -> type["Summary"]:
        return Summary

    @property
    def _labels(self) -> int:
        """The levels of the index that say something."""
        return 0 if isinstance(self.index, pd.RangeIndex) else self.index.nlevels

    def _shown(self) -> pd.DataFrame:
        left, shown = dict(self.items()), {}
        while left:
            name = next(iter(left))
            (heading, form), column = _SHOWN.get(name, (name, "")), left.pop(name)
            form = form or ".3f" * pd.api.types.is_float_dtype(column)
            cells = [_text(value, form) for value in column]
            ends = [str(name).replace("difference", end) for end in ("low", "high")]
            if set(ends) <= left.keys():
                for i, (low, high) in enumerate(zip(*map(left.pop, ends), strict=True)):
                    cells[i] += "" if pd.isna(low) else f" [{low:{form}}, {high:{form}}]"
            if any(cells):
                shown[heading] = cells
        labels = (
            self.index.to_frame(index=False).astype(str).rename(columns=lambda n: str(n).title())
        )
        return pd.concat([labels.iloc[:, : self._labels], pd.DataFrame(shown)], axis=1)

    def to_markdown(self, *args: Any, **options: Any) -> Any:
        """Return Markdown. With arguments it is pandas' own method, which needs `tabulate`."""
        if args or options:
            return pd.DataFrame(self).to_markdown(*args, **options)
        shown = self._shown()
        return markdown(list(shown), shown.itertuples(index=False))

    def to_latex(self, *args: Any, **options: Any) -> Any:
        """Return a `tabular` for the package booktabs. It takes pandas' arguments."""
        if options.keys() & {"columns", "float_format", "formatters", "header", "index"}:
            return pd.DataFrame(self).to_latex(*args, **{"escape": True} | options)
        shown, labels = self._shown(), self._labels
        columns = "l" * labels + "r" * (shown.shape[1] - labels)
        usual = {"index": False, "escape": True, "column_format": columns}
        return shown.to_latex(*args, **usual | options)


def _paired(fits: pd.DataFrame, name: str) -> dict[str, float]:
    """Worlds of one seed share a key, and so parts of their graphs. So seeds are the samples."""
    values = (fits[name] - fits[f"{name}_against"]).groupby(fits["seed"]).mean().dropna()
    half = stats.t.ppf((1 + _LEVEL) / 2, len(values) - 1) * values.sem()
    mean = values.mean()
    return {f"{name}_difference": mean, f"{name}_low": mean - half, f"{name}_high": mean + half}


def _summary(fits: pd.DataFrame) -> dict[str, float]:
    means = {name: fits[name].mean() for name in ("mcc", "ceiling", "shd", "solved")}
    wrong_ok = (fits["wrong"] & (fits["verdict"] == "ok")).mean()
    return {
        "fits": len(fits),
        **means,
        "wrong_ok": wrong_ok if fits["verdict"].notna().any() else np.nan,
        "seconds": fits["seconds"].mean(),
        **_paired(fits, "mcc"),
        **_paired(fits, "shd"),
    }


def summarise(
    table: pd.DataFrame, against: str | None = None, by: str | Sequence[str] = ()
) -> Summary:
    """Return a row per method of `table`, which `run` returned.

    Args:
        against: The method that the differences and their intervals are from. None is the first.
        by: Columns of `table` to split by, such as "world".
    """
    keys, by = ["suite", "world", "seed"], [by] if isinstance(by, str) else list(by)
    if table.empty:
        raise ValueError("The table has no fits to summarise.")
    if table.duplicated(["method", *keys]).any():
        raise ValueError("The table has a method twice on one world and seed. Relabel one of them.")
    for name in by:
        check_choice("by", name, [column for column in table if column != "method"])
    against = table["method"].iloc[0] if against is None else against
    check_choice("against", against, table["method"].unique().tolist())
    theirs = table.loc[table["method"] == against, [*keys, "mcc", "shd"]]
    table = table.merge(theirs, "left", on=keys, suffixes=("", "_against"))
    table.loc[table["method"] == against, ["mcc_against", "shd_against"]] = np.nan
    groups = table.groupby([*by, "method"], sort=False, dropna=False)
    return Summary([_summary(fits) for _, fits in groups], index=groups.size().index)
