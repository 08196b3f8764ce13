"""Renders the HTML templates that are shipped as package data."""

from typing import Any

lazy import jinja2


def render_template(package: str, template_name: str, **variables: Any) -> str:
    """Render a Jinja template, escaping every value that it inserts.

    Args:
        package: The package whose `templates` directory contains the template.
        template_name: The template's file name.
        **variables: The template's variables.

    Returns:
        The rendered HTML.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(template_name).render(variables)
