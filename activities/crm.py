"""Functions that you already have. They know nothing of Counterfoil, and their provider takes no keys."""

import os
from typing import Literal

import httpx

_http = httpx.Client(timeout=2, trust_env=False)


def set_plan(account: str, plan: Literal["free", "basic", "pro"]) -> None:
    """Move an account to another billing plan."""
    _http.post(_url(), json={"account": account, "plan": plan}).raise_for_status()


def plan_of(account: str) -> str:
    return str(_http.get(_url(), params={"id": account}).raise_for_status().json()["plan"])


def _url() -> str:
    return f"{os.environ.get('SANDBOX_URL', 'http://127.0.0.1:8787').rstrip('/')}/plans"
