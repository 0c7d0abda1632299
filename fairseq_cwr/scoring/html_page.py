"""Render a self-contained HTML page in the shared layout, with users' text escaped."""

import jinja2

from fairseq_cwr.terminal import escape_unprintable


def render_page(package: str, title: str, **context: object) -> str:
    """Render `page.html.jinja` of `package`, which extends `layout.html.jinja`."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [jinja2.PackageLoader(name, ".") for name in (package, __package__)]
        ),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_format_template_value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html.jinja").render(context, title=title)


def _format_template_value(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.5g}"
    # The exact type check excludes `Markup`, the already escaped output of a macro.
    return escape_unprintable(value) if type(value) is str else "" if value is None else value
