"""The world of find, halts and recalls. Its tools and providers are those of `once` and `shapes` together.

`operators` handle an incident while `agents` work, and `memory` has what they were shown and what they
asked for. `outside` says what is so at the providers. By those two, `halts` judges each claim, `undoing`
each compensation, `verdicts` what a recall says of each operation, `endings` each transaction's ending, and
`searches` what is found and previewed. `checks` calls them as things happen.
"""
