"""Renders pages. Jinja escapes every value, so users' text stays text."""

from datetime import timedelta

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from pcbscope.station.service import VERSION
from pcbscope.station.store.timestamps import format_local_time


def _format_percent(fraction: float | None) -> str:
    """Only an exact 0 or 1 is shown as 0% or 100%."""
    if fraction is None:
        return "\u2013"
    return f"{100 * fraction:.0f}%" if fraction in (0, 1) else f"{min(max(100 * fraction, 0.1), 99.9):.1f}%"


def _format_period(length: timedelta) -> str:
    units = (("day", timedelta(days=1)), ("hour", timedelta(hours=1)), ("minute", timedelta(minutes=1)))
    name, count = next((name, length // unit) for name, unit in units if length >= unit)
    return name if count == 1 else f"{count} {name}s"


def _format_identifier(identifier: str) -> str:
    return identifier.replace("_", " ").capitalize()


_environment = Environment(
    loader=PackageLoader("pcbscope.station.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals["version"] = VERSION
_environment.filters |= {
    "format_time": format_local_time,
    "format_percent": _format_percent,
    "format_period": _format_period,
    "format_count": "{:,}".format,
    "format_identifier": _format_identifier,
}


def render_page(request: Request, template_name: str, status: int = 200, **context: object) -> HTMLResponse:
    has_token = request.app.state.station.settings.token is not None
    return HTMLResponse(_environment.get_template(template_name).render(context, has_token=has_token), status)
