"""Whether a request may have an effect at all. All of it is checked before anything is sent.

plans.py admits a plan by binding each step: see `bind` in identity.py, which takes its locks and budgets too.
"""
