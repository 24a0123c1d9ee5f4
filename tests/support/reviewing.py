"""What the review page is told, with no page: from the ledger and the outline of a worker's rules alone."""

from counterfoil.engine.engine import Engine
from counterfoil.engine.outline import outline_of, rules_from
from counterfoil.engine.requests.dispatch import ask
from counterfoil.model.protocol import verbs


def asked(w, request, by="dana", tenant=None):
    return w.wait(w.async_client.acting_as(by, tenant)._sender.ask(request))


def shown(w, request, by="dana", tenant=None):
    """It fails unless a service that has only the ledger would show the same."""
    worker, message = w._cluster.engine, w.async_client.acting_as(by, tenant)._sender.message(request)
    reader = Engine(rules_from(outline_of(worker.rules)), worker.ledger.twin())
    assert w.wait(ask(reader, message)) == w.wait(ask(worker, message))
    return asked(w, request, by, tenant)


def opened(w, item, by="dana", roles=None):
    return shown(w, verbs.GetAwaited(kind=item.id.partition("_")[0], name=item.id, roles=roles), by)


def choice(w, case, name, **who):
    return next(each for each in opened(w, case, **who).choices if each.name == name)
