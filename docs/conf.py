"""Sphinx's settings. `make docs` builds the site."""

import svmcache

project, release, copyright = "svmcache", svmcache.__version__, "the svmcache authors"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title = "furo", "svmcache"
myst_heading_anchors = 3
highlight_language = "python"
autodoc_mock_imports = ["torch"]
autodoc_typehints = "none"
napoleon_custom_sections = [("Attributes", "params_style")]
strip_signature_backslash = True  # keeps the last character of `coef_`
smartquotes = False
default_role = "literal"
