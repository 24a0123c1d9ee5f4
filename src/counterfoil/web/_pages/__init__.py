"""The review page: HTML made on the server, which works without its script.

Each form posts to the address that shows it, and `deciding.py` sees to all that can then go wrong. What a
person may do, what a choice would do and what has come of it are the core's to say. This only words them.
"""

from fastapi import APIRouter

from counterfoil.web._pages import cases, finding, gates, incidents, signing_in, transactions

router = APIRouter(include_in_schema=False)
for module in (signing_in, finding, gates, cases, transactions, incidents):
    router.include_router(module.router)
