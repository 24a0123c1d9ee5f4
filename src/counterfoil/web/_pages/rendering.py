"""The templates, and the filters that keep outside text as text."""

import json
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from counterfoil.model import limits
from counterfoil.model.identifiers import temporal_id, workflow_id
from counterfoil.model.protocol import names
from counterfoil.model.values import clean, figures
from counterfoil.views import phrases
from counterfoil.views.phrases import counted, money, still_needs, total
from counterfoil.views.steps import headline, is_in_cents, leading
from counterfoil.web._pages import forms, picture, words


def link(*path: str, **query: str | int | list[str] | None) -> str:
    given = urlencode({name: value for name, value in query.items() if value}, doseq=True)
    return "/" + "/".join(quote(each, safe="") for each in path) + (f"?{given}" if given else "")


def _visible(value: Any) -> Any:
    if isinstance(value, str) and not isinstance(value, Markup):
        return words.visible(value)
    return "" if value is None else value


def _exact(value: Any, indent: int | None = 2) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def _time(at: datetime, style: str = "ago") -> Markup:
    """The script turns it into "5 min ago" or local time, so a page that hasn't changed stays the same."""
    return Markup('<time datetime="{0}" data-style="{1}" title="{2}">{2}</time>').format(
        at.isoformat(timespec="seconds"), style, f"{at:%Y-%m-%d %H:%M:%S} UTC"
    )


templates = Environment(
    loader=PackageLoader("counterfoil.web"),
    autoescape=True,
    finalize=_visible,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters |= {
    "exact": _exact,
    "time": _time,
    "digits": figures,
    "thousands": "{:,}".format,
    "cut": clean,
    "segment": lambda text: quote(text, safe=""),
}
templates.globals |= {
    "link": link,
    "money": money,
    "counted": counted,
    "headline": headline,
    "leading": leading,
    "is_in_cents": is_in_cents,
    "still_needs": still_needs,
    "total": total,
    "phrases": phrases,
    "forms": forms,
    "words": words,
    "drawing": picture,
    "limits": limits,
    "only_transactions": urlencode({"query": f'WorkflowType="{names.TRANSACTION}"'}),
    "workflow_id": lambda tenant, intent: temporal_id(workflow_id(tenant, intent)),
}
