"""The worker: `python worker.py`, with the providers up (`python -m counterfoil.sandbox`)."""

from decimal import Decimal

import compensations  # noqa: F401 (importing attaches each compensation to its tool)
import counterfoil as cf
from activities import accounts, bank, billing, orders, travel
from activities.providers import Providers

runtime = cf.Runtime(
    tools=[
        billing.charge,
        billing.post_entry,
        accounts.provision,
        accounts.set_plan,
        travel.book_flight,
        travel.hold_card,
        travel.book_hotel,
        orders.get_order,
        orders.refund_order,
        orders.message_customer,
        orders.reserve_stock,
        orders.place_purchase_order,
        bank.transfer,
        bank.send_fax,
    ],
    policy=cf.Policy(
        # Undoing these leaves a trace, so without this each plan that uses them would wait for a person.
        standing=(
            cf.Standing(
                by="finance-lead",
                tools=("charge", "hold_card", "refund_order"),
                up_to=Decimal(1000),
                currency="USD",
            ),
            cf.Standing(by="support-lead", tools=("message_customer",)),
        ),
    ),
    deps=Providers(),
    # The longest that a worker may freeze between claiming a send and making it. One second keeps
    # the sandbox quick; with real providers, leave the default.
    pause_allowance=1,
)

if __name__ == "__main__":
    runtime.main()
