"""Objects that have a shape, but are no table."""

import sys
from collections.abc import Iterable
from typing import Any


def is_a(value: Any, module: str, kind: str) -> bool:
    """As `isinstance`, without importing what is slow to import or may not be installed."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], kind, ()))


def several_modalities(what: str, names: Iterable[str], remedy: str) -> ValueError:
    """Return the refusal of a MuData. `remedy` has a {} for the modality that it suggests."""
    names = list(names)
    likely = "rna" if "rna" in names or not names else names[0]
    return ValueError(
        f"{what} is a MuData, with the modalities {names}. {remedy.format(repr(likely))}, with the "
        "labels and covariates in its obs. Or name the modality of the guides as env."
    )


def measured_modality(names: list[str], of: str) -> str:
    """Return which of a MuData's modalities, beside its guides, holds the measurements."""
    if "rna" not in names and len(names) != 1:
        raise ValueError(
            f"Beside its guides, {of} has the modalities {names}, and none is named 'rna'. Keep "
            "only the one to model."
        )
    return "rna" if "rna" in names else names[0]


def refuse_container(value: Any, name: str) -> None:
    """Refuse the argument `name` if it only wraps arrays, or is a list of such objects.

    Each item of one is another such object, so NumPy would descend into it without end.
    """
    if name == "X" and is_a(value, "mudata", "MuData"):
        raise several_modalities(name, value.mod, "Pass the one to model, such as mdata[{}]")
    if name == "X" and is_a(value, "anndata", "Raw"):
        raise ValueError('X is the raw of an AnnData. Pass the AnnData itself, with layer="raw".')
    if (found := _wrapper_in(value)) is not None:
        remedy = "one array, DataFrame or AnnData" if name == "X" else "a value for each row"
        raise ValueError(
            f"{name} {'is' if found is value else 'holds objects'} of the type "
            f"{type(found).__name__}, which is no array or table. Pass {remedy}."
        )


def _wrapper_in(value: Any) -> Any:
    if isinstance(value, list | tuple):
        found = map(_wrapper_in, {type(item): item for item in value}.values())
        return next((one for one in found if one is not None), None)
    readable = hasattr(value, "dtype") or hasattr(value, "__array__") or type(value) is memoryview
    wraps = is_a(value, "xarray", "Dataset") or (not readable and hasattr(value, "shape"))
    return value if wraps else None
