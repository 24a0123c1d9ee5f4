"""For the tests of who decides, and of what becomes of their note."""

from typing import NamedTuple

from tests.support.serving import until

NOTE = "Checked against the delivery slip"


async def write_note(page, text=NOTE):
    await page.get_by_label("Note").fill(text)


async def approvals(tx):
    """Who has approved its gate, which must still be open."""
    [gate] = (await tx.report()).gates
    return [each.by for each in gate.approvals]


async def is_paid_once(office, tx, *, by):
    report = await until(tx, "committed")
    assert (len(office.asked("pay")), report.receipts[-1].approved_by) == (1, by)


class Copy(NamedTuple):
    """A browser's cookie and a gate's form, kept outside it."""

    path: str
    headers: dict[str, str]
    form: dict[str, str]

    async def read(self, door):
        return await door.http.get(self.path, headers=self.headers)

    async def approve(self, door):
        return await door.http.post(self.path, headers=self.headers, data=self.form | {"verb": "approve"})

    async def is_sent_to_sign_in_by(self, door):
        return (await self.read(door)).headers.get("location", "").startswith("/login")

    async def is_refused_by(self, door):
        return (await self.approve(door)).status_code == 401 and await self.is_sent_to_sign_in_by(door)


async def copy_of(page):
    [cookie] = await page.context.cookies()
    path, form = await page.locator("#decision form").evaluate(
        "form => [form.getAttribute('action'), Object.fromEntries(new FormData(form))]"
    )
    return Copy(path, {"cookie": f"{cookie['name']}={cookie['value']}"}, form)
