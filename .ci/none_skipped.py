"""`python .ci/none_skipped.py REPORT` fails if pytest's JUnit report has a test that didn't run."""

import sys
from xml.etree import ElementTree

cases = list(ElementTree.parse(sys.argv[1]).iter("testcase"))
skipped = [f"{c.get('classname')}::{c.get('name')}" for c in cases if c.find("skipped") is not None]
if skipped:
    sys.exit("\n  ".join(["Every test must run, and these were skipped or expected to fail:", *skipped]))
print(f"{len(cases)} tests ran, and none was skipped.")
