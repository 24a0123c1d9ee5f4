"""What the provider holds and was asked, arranged for judging."""

from collections import Counter, defaultdict


class Provider:
    def __init__(self, records, requests=()):
        self.records = records
        self.undos = Counter(each["of"] for each in records if "of" in each)
        """By a record's id: how often it was undone or captured."""
        self._effects, self._asked = defaultdict(list), defaultdict(list)
        for each in records:
            self._effects[each.get("job")].append(each)
        for each in requests:
            self._asked[each["body"].get("job")].append(each)

    def effects(self, job, action=None):
        """In the order in which they landed, undone or not."""
        return [each for each in self._effects[job.number] if action in (None, each["action"])]

    def asked(self, job, action=None):
        """Its writes that arrived, even those that did nothing."""
        return [each for each in self._asked[job.number] if action in (None, each["action"])]

    def plans(self, job):
        return [each["plan"] for each in self.effects(job, "plans")]
