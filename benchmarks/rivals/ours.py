"""crl_jax with its defaults, as a timed process."""

from anndata import AnnData

from benchmarks.rivals.job import Found, Method, serve
from crl_jax import CausalRepresentation


def fit(data: AnnData, control: str) -> Found:
    model = CausalRepresentation(control=control, normalize="counts", random_state=0)
    model.fit(data, env="label", covariates=["batch"])
    return {"latents": model.transform(data), "posterior": model.responded(data)}


if __name__ == "__main__":
    serve({"crl_jax": Method(fit, (), "crl-jax")})
