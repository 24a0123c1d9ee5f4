"""The page behind a real nginx, which ends TLS and does the sign-on."""

from urllib.parse import urlsplit

import httpx
from playwright.async_api import expect

from counterfoil.web import Service, SingleSignOn
from tests.support.nginx import signing_on_proxy
from tests.web.office import HURRY, only_on_a_phone, payment, press, says
from tests.web.rig import Door, bearer, settings, token
from tests.web.sessions import NOTE, approvals, write_note

FORGED = {"x-forwarded-email": "dana"}


async def sign_on(page, name):
    await page.get_by_label("Name").fill(name)
    async with page.expect_navigation():
        await page.keyboard.press("Enter")


@only_on_a_phone
async def test_only_the_proxys_user_decides_and_only_under_the_name_that_the_page_shows(office, tmp_path):
    (first, first_gate), (second, second_gate) = [await office.gated(payment(f"INV-{n}")) for n in (1, 2)]
    with signing_on_proxy(tmp_path, token("proxy")) as proxy:
        service = Service(**settings(single_sign_on=SingleSignOn(secret=token("proxy")), url=proxy.url))
        async with (
            service.running(office.client, port=proxy.service_port) as site,
            httpx.AsyncClient(base_url=site.url, verify=proxy.trust, timeout=120, trust_env=False) as http,
        ):
            assert urlsplit((await http.get("/", headers=FORGED)).headers["location"]).path == "/sign-on"
            assert (await http.get("/v1/inbox", headers=FORGED)).status_code == 401
            assert (await http.get("/v1/inbox", headers=bearer("dana"))).status_code == 200

            options = {"ignore_https_errors": True, "extra_http_headers": FORGED} | office.screen
            page = await office.browse(Door(site, http), None, **options)
            await page.add_init_script(HURRY)
            await page.goto(f"/gates/{first_gate.id}")
            await sign_on(page, "femi")
            await expect(page.locator("#who")).to_have_text("femi")
            await expect(page.get_by_role("button", name="Sign out")).to_have_count(0)

            await write_note(page)
            proxy.sessions.clear()
            await page.get_by_role("button", name="Approve").click()
            await expect(page.get_by_text("Nothing was sent")).to_be_visible()
            await says(page, "#warning", "Your session has ended")
            async with page.expect_popup() as opened:
                await page.get_by_role("link", name="Sign in again in a new tab").click()
            await sign_on(other_tab := await opened.value, "femi")
            await page.bring_to_front()
            await expect(page.locator("#warning")).to_be_hidden()
            await expect(page.get_by_text("Nothing was sent")).to_be_visible()
            assert (await approvals(first), office.requests) == ([], [])
            await press(page, "Approve")
            await says(page, "#result", "Approved by femi", NOTE)

            await page.goto(f"/gates/{second_gate.id}")
            await write_note(page)
            for name, warning in (("eve", "'eve' is not a reviewer"), ("dana", "now signed in as dana")):
                await other_tab.goto("/sign-on")
                await sign_on(other_tab, name)
                await page.bring_to_front()
                await says(page, "#warning", warning)
            await page.get_by_role("button", name="Approve").click()
            await expect(page.get_by_text("Nothing was sent")).to_be_visible()
            await expect(page.locator("#who")).to_have_text("femi")

            # As if the user had changed just after the script had asked.
            await page.route("**/session", lambda asked: asked.fulfill(json={"name": "femi"}))
            await press(page, "Approve")
            await says(page, "[role=alert]:visible", "was femi's, and you are now signed in as dana")
            await expect(page.get_by_label("Note")).to_have_value(NOTE)
    assert (await first.result(120)).receipts[0].approved_by == "femi"
    assert (await approvals(second), [each["ref"] for each in office.requests]) == ([], ["INV-1"])
