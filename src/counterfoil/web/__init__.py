"""The service: a review page, an HTTP API, and a door for providers' webhooks."""

from counterfoil._extras import extra

with extra("web"):
    import fastapi  # noqa: F401
    import jinja2  # noqa: F401
    import uvicorn  # noqa: F401

from counterfoil.web._people import Agent, Reviewer, SingleSignOn
from counterfoil.web._service import Service, Site
from counterfoil.web._signatures import Webhook

__all__ = ["Agent", "Reviewer", "Service", "SingleSignOn", "Site", "Webhook"]
