"""How each method is fitted. To add one, write its file and list it in `RECIPES`."""

from crl_jax.discover.given import given_structure
from crl_jax.discover.reading import Reading
from crl_jax.infer.plan import Problem
from crl_jax.recipes import contrastive, hybrid, linear, vae
from crl_jax.recipes.architecture import Architecture
from crl_jax.recipes.base import Recipe
from crl_jax.support.arguments import check_choice

__all__ = ["RECIPES", "Architecture", "Problem", "Reading", "Recipe", "given_structure"]

RECIPES = {
    "hybrid": hybrid.recipe,
    "contrastive": contrastive.recipe,
    "vae": vae.recipe,
    "linear": linear.recipe,
}


def find_recipe(method: str | Recipe) -> Recipe:
    if isinstance(method, Recipe):
        return method
    check_choice("method", method, tuple(RECIPES), otherwise="a crl_jax.recipes.Recipe")
    return RECIPES[method]


def is_built_in(recipe: Recipe) -> bool:
    return RECIPES.get(recipe.name) == recipe
