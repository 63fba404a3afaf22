"""Each `py` block of docs/integrations.md runs by itself, after the page's data."""

import re

import pytest
from samples import TESTS, run_python

PAGE = (TESTS.parent / "docs" / "integrations.md").read_text()
DATA = re.search(r"^```python\n(.*?)^```", PAGE, re.M | re.S)[1]
RECIPES = re.findall(r"^```py\n(.*?)^```", PAGE, re.M | re.S)


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.split()[1])
def test_recipe(recipe, need):
    for package in re.findall(r"^(?:import|from) (\w+)", recipe, re.M):
        need(package)
    assert "assert " in recipe
    assert run_python("-c", DATA + recipe + "print('done')").endswith("done\n")
