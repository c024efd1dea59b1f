"""What changes when the rows are very many."""

import anndata
import numpy as np
import pytest
from scipy import sparse

from crl_jax.data.source import Source
from crl_jax.observations import adjustment
from crl_jax.support.ahead import ahead
from crl_jax.support.gram import Gram


@pytest.mark.parametrize("count", [1, 40, 2500, 6000])
@pytest.mark.parametrize("keep_sparse", [False, True])
def test_a_backed_matrix_gives_near_far_and_repeated_rows(count, keep_sparse, tmp_path):
    rng = np.random.default_rng(count)
    x = rng.poisson(0.3, (5000, 30)).astype(np.float32)
    anndata.AnnData(sparse.csr_matrix(x)).write_h5ad(tmp_path / "x.h5ad")
    source = Source(anndata.read_h5ad(tmp_path / "x.h5ad", backed="r").X)
    source.block, rows = 700, np.sort(rng.integers(5000, size=count))
    numbers, blocks = zip(*source.numbered(rows, keep_sparse), strict=True)
    assert all(sparse.issparse(block) == keep_sparse for block in blocks)
    np.testing.assert_array_equal(np.concatenate(numbers), rows)
    np.testing.assert_array_equal(
        sparse.vstack([*map(sparse.csr_array, blocks)]).toarray(), x[rows]
    )


def test_thinning_keeps_every_row_of_a_rare_batch_and_some_of_each_group():
    rng = np.random.default_rng(0)
    batch = rng.choice(3, 400_000, p=[0.7, 0.2998, 0.0002])
    groups = np.split(np.arange(len(batch)), [200_000, 200_030])
    kept = adjustment._enough(groups, sparse.csr_array(np.eye(3)[batch]))
    assert np.isin(np.flatnonzero(batch == 2), np.concatenate(kept)).all()
    assert len(kept[1]) >= 8 and sum(map(len, kept)) < 150_000


@pytest.mark.parametrize("features", [5, 1024])
def test_products_are_summed_over_blocks_of_any_size(features):
    x, gram = np.random.default_rng(0).normal(size=(1500, features)).astype("f4"), Gram(features)
    for block in np.split(x, [7, 1300]):
        gram.add(block)
    np.testing.assert_allclose(gram.total(), x.T.astype(float) @ x, atol=0.01)


def test_reading_ahead_keeps_the_order_and_hands_errors_on():
    def blocks():
        yield from range(3)
        raise ValueError("a bad row")

    found = []
    with pytest.raises(ValueError, match="a bad row"):
        found.extend(ahead(blocks()))
    assert found == [0, 1, 2]
