"""A table as its reader found it, and what the user says of how it was saved."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

import pandas as pd

from crl_jax.io.numerals import OTHER, Marks


@dataclass(frozen=True)
class Dialect:
    """The flags on how tables were saved. None leaves the matter to the file.

    Attributes:
        delimiter: What stands between the cells of a text file.
        header: The line or row of the column names, counted from 1.
        sheet: The name of a workbook's sheet, or its number from 1.
    """

    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    header: int | None = None
    sheet: str | None = None

    @classmethod
    def among(cls, flags: Mapping[str, Any]) -> Self:
        return cls(**{own.name: flags[own.name] for own in fields(cls)})

    def __post_init__(self) -> None:
        if self.decimal is not None and self.decimal == self.thousands:
            raise ValueError(f"--decimal and --thousands cannot both be {self.decimal!r}.")

    @property
    def marks(self) -> Marks:
        decimal = self.decimal or OTHER.get(self.thousands or "")
        return Marks(decimal, decimal is not None)

    @property
    def ungrouped(self) -> bool:
        """Whether thousands are said to be marked by neither a point nor a comma."""
        return self.thousands is not None and self.thousands not in OTHER


@dataclass(frozen=True)
class Table:
    """Named columns, whose cells may still be text.

    Attributes:
        frame: Indexed by line or row. Its `attrs` hold that `unit`, and `untyped` if the format
            does not say which columns are numbers.
        marks: What is known of its numbers before its text is looked at.
        row_names: The columns that name the rows, and so are no features.
        short: The lower part of each name that joins two rows of a header.
    """

    frame: pd.DataFrame
    marks: Marks
    row_names: list[str] = field(default_factory=list)
    short: dict[str, str] = field(default_factory=dict)


def unnamed(taken: list[str]) -> str:
    """Return a name for row names that have none."""
    name = "index"
    while name in map(str.casefold, taken):
        name += "_"
    return name
