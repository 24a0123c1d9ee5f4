"""The world of rules, amendments and batches. Its providers, workers and Temporal are those of `once`.

`policies` draws a policy, and `needs` says what that asks of a call, apart from the library. `memory` has
what people were shown and what they said. `sends` judges each request by those two, `undoing` each
compensation, and `answers` what agents are told. `checks` calls them as things happen.
"""
