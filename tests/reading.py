"""The readers without a fit."""

from scipy import sparse

from crl_jax.io import readers
from crl_jax.io.part import Wanted
from crl_jax.io.table import Dialect


def read(*paths, env=None, features=None, needed=True, known=(), **flags):
    """Return the rows and the labels as lists. `flags` are the fields of a Dialect."""
    wanted = Wanted(dialect=Dialect(**flags), needs_labels=needed, known=known)
    parts = [readers.read_part(path, env, wanted) for path in paths]
    labels, x = readers.labels_of(parts, needed), readers.rows_of(parts, features)
    rows = x[0 : x.shape[0]]
    rows = rows.toarray() if sparse.issparse(rows) else rows
    return rows.tolist(), None if labels is None else labels.tolist()


def written(folder, content, name="data.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name
