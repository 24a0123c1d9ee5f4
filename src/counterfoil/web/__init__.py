"""The HTTP service: a review page, an API, and endpoints for webhooks and Slack. See docs/serve.md.

Start at `_service.py`. `_app.py` joins the routes of `_api.py`, `_incident_api.py`, `_pages/`,
`_webhooks.py` and `_slack.py`. `_auth.py` finds out who sent a request, and the route then calls
the client under that name.
Given a ledger, `_direct.py` stands in for the client's transport, and answers reads without a worker.
"""

from counterfoil._extras import extra

with extra("web"):
    import fastapi  # noqa: F401
    import jinja2  # noqa: F401
    import uvicorn  # noqa: F401

from counterfoil.web._callers import Agent, Reviewer, SingleSignOn
from counterfoil.web._service import Service, Site
from counterfoil.web._signatures import Webhook
from counterfoil.web._slack_app import SlackApp

__all__ = ["Agent", "Reviewer", "Service", "SingleSignOn", "Site", "SlackApp", "Webhook"]
