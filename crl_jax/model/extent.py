"""What the fitted rows were like, so that rows of another kind get a warning."""

from typing import NamedTuple

import numpy as np

from crl_jax.data.fences import Fences
from crl_jax.data.source import Source
from crl_jax.methods.base import Params
from crl_jax.model.network import Network

# How many rows stand for all: of a table, and of images.
PROBED = {True: 512, False: 64}
_ERROR_MARGIN, _STRANGE_SHARE = 3, 0.25
_COLLAPSED, _FEWEST_ROWS = 0.1, 20
# Twice the negative logarithm of a chance that can be ruled out.
_UNHEARD = 40
_REMEDY = "Pass them in the units of the fit, and logged or scaled only if those rows were."


def _errors(network: Network, params: Params, x: np.ndarray) -> np.ndarray:
    residual = network.scaled(x) - network.decode(params, network.encode(params, x))
    return (residual.reshape(len(x), -1) ** 2).mean(1)


def most_error(network: Network, params: Params, x: np.ndarray) -> float:
    """Return a mean squared error of the decoder that rows like `x` seldom come near."""
    return _ERROR_MARGIN * float(np.quantile(_errors(network, params, x), 0.99)) + 1e-3


def _spread(network: Network, x: np.ndarray) -> float:
    return float(np.sqrt(network.scaled(x).var(0, dtype=float).mean()))


class Extent(NamedTuple):
    """Of the networks' inputs.

    Attributes:
        error: A row's mean squared error that the decoder seldom exceeds, if there is one.
        spread: Of the control.
        centre: (inputs,), the control's mean. Earlier releases stored none, nor `ties`.
        ties: (2, features) of a table: how often two rows are equal, in the control, and at most
            in any environment.
    """

    error: float | None
    spread: float
    centre: np.ndarray | None = None
    ties: np.ndarray | None = None

    def unheard_of(self, rows: int, controls: int) -> np.ndarray:
        """Return (features,): true where so many `rows`, or `controls`, are never all equal."""
        assert self.ties is not None
        return ((np.log(self.ties).T * [controls, rows]).min(1) < -_UNHEARD) & (
            rows >= _FEWEST_ROWS
        )

    @classmethod
    def measure(
        cls, network: Network, params: Params, held: np.ndarray, control: np.ndarray
    ) -> "Extent":
        """`held` and `control` are (rows, ...), the first from all environments."""
        if not network.decodes:
            return cls(None, _spread(network, control))
        return cls(most_error(network, params, held), _spread(network, control))

    def complaint(self, network: Network, params: Params, x: np.ndarray) -> str | None:
        """Say how the inputs `x` (rows, ...) differ from the fitted ones, if they plainly do."""
        share = (_errors(network, params, x) > self.error).mean() if self.error else 0
        if (
            len(x) >= _FEWEST_ROWS
            and 0 < (spread := _spread(network, x)) < _COLLAPSED * self.spread
        ):
            how = f"they vary only {spread / self.spread:.2g} times as much"
        elif share > _STRANGE_SHARE:
            how = f"the model cannot reproduce {share:.0%} of them"
        else:
            return None
        return f"These rows lie far outside what was fitted: {how}. {_REMEDY}"


def wild_rows(fences: Fences, source: Source) -> tuple[str | None, np.ndarray]:
    """Name a table's rows with values beyond the `fences`. Also return those without latents."""
    count, first, whole = 0, "", []
    for at, block in source.numbered():
        wild = fences.wild(block)
        if not count and wild.any():
            row, column = np.argwhere(wild)[0]
            first = f"{block[row, column]:g} in row {at[row]}, column {source.column(column)}"
        count += int(wild.any(1).sum())
        whole.append(at[fences.void(block, wild)])
    void = np.concatenate(whole)
    if not count:
        return None, void
    words = [
        f"{count:,} of {source.shape[0]:,} rows have values far outside the range that was fitted, "
        f"such as {first}."
    ]
    if void.size:
        words.append(f"In {len(void):,} of them too many are, and the latents are NaN.")
    if count > len(void) and fences.basis is not None:
        words.append("As at the fit, a wild cell was replaced by what the rest of its row implies.")
    elif count > len(void):
        words.append(f"{'The others’' if void.size else 'Their'} latents cannot be trusted.")
    return " ".join(words + [_REMEDY] * (count > _STRANGE_SHARE * source.shape[0])), void
