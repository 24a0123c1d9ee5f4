"""The world of erasing and pruning. Each seed lays it over one of the other worlds, whose checks stay on.

`customers` puts people's addresses into that world's requests. `erasers` erase and prune, and `settings`
turns on retention and encryption. Afterwards `repeaters` ask again, and `webhooks` come late. `memory` keeps
what the ledger forgets, for the other world's checks. `losses` judges each write that removes content, and
`leftovers` what an erasure leaves, both by the plain `rows`. `checks` calls them as things happen.
"""
