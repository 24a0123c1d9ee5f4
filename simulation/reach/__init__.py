"""The world with no people, in which agents try to move more than `reach` says that they can.

`policies` draws a policy. `greedy` has agents that try every way round it, and `filler` has one that takes
all the room there is, in order. `checks` adds up what stands at the providers.
"""
