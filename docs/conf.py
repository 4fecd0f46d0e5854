"""Sphinx's settings, for tools/make_site.py."""

import logging
from typing import Any

import mezzo

project, release = "Mezzo", mezzo.__version__
root_doc, html_theme, default_role = "README", "furo", "code"
extensions = ["myst_parser", "breathe", "sphinx.ext.autodoc"]
include_patterns = ["*.md", "docs/*.md", "reference/*.rst"]
myst_heading_anchors = 3
breathe_projects, breathe_default_project = {"mezzo": "../../xml"}, "mezzo"
breathe_show_include = False
suppress_warnings = ["duplicate_declaration.cpp"]  # Each header opens its namespace again.
autodoc_default_options = {"members": True, "undoc-members": True, "imported-members": True}
autodoc_typehints = "none"


def setup(app: Any) -> None:
    homes: dict[type, str] = {}

    def is_left_out(app: Any, what: str, name: str, member: Any, skip: bool, options: Any) -> bool:
        """Modules import other libraries' names, and each other's classes."""
        if what != "module" or skip:
            return skip
        if not str(getattr(member, "__module__", "")).startswith("mezzo"):
            return True
        page = app.env.docname
        return isinstance(member, type) and homes.setdefault(member, page) != page

    def escape_stars(*arguments: Any) -> None:
        """In a docstring, `*args` is no emphasis."""
        lines = arguments[-1]
        lines[:] = [line if "`" in line else line.replace("*", r"\*") for line in lines]

    def is_news(record: logging.LogRecord) -> bool:
        """Sphinx parses no lambda or designated initializer, but still shows it as written."""
        return "Error in postfix expression" not in record.getMessage()

    for handler in logging.getLogger("sphinx").handlers:
        handler.filters.insert(0, is_news)
    app.connect("autodoc-skip-member", is_left_out)
    app.connect("autodoc-process-docstring", escape_stars)
