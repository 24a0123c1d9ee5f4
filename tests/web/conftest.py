import pytest

from tests.web.rig import DESKTOP, PHONE, launch, serving


@pytest.fixture
async def client(deployment, reference):
    return await deployment.serve(reference)


@pytest.fixture
async def door(client):
    async with serving(client, temporal_ui="http://127.0.0.1:1") as running:
        yield running


@pytest.fixture
async def no_worker(deployment):
    async with serving(await deployment.client()) as running:
        yield running


@pytest.fixture
async def browse():
    """`await browse(door, name)` gives a page that is signed in. A script error or a policy breach fails."""
    from playwright.async_api import async_playwright, expect

    faults = []
    expect.set_options(timeout=120_000)
    async with async_playwright() as playwright:
        browser = await launch(playwright)

        async def browse(door, name, **options):
            page = await browser.new_page(base_url=door.site.url, **options)
            page.set_default_timeout(120_000)
            page.on("pageerror", faults.append)
            page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
            page.on("request", lambda sent: sent.url.startswith(door.site.url) or faults.append(sent.url))
            if name:
                await page.goto(door.site.login_link(name))
            return page

        yield browse
        await browser.close()
    assert faults == []


@pytest.fixture(params=["desktop-sqlite", "phone-postgresql"])
def setting(request):
    """A screen and a ledger. Neither bears on the other, so two pairs will do. The phone is in dark mode."""
    if request.param == "desktop-sqlite":
        return DESKTOP, None
    return PHONE | {"color_scheme": "dark"}, request.getfixturevalue("postgres_url")


@pytest.fixture
async def office(setting, deployment, browse):
    from tests.web.office import Office

    made = Office()
    made.browse, (made.screen, ledger) = browse, setting
    deployment.ledger = ledger or deployment.ledger
    made.client = await deployment.serve(made.runtime)
    async with serving(made.client, ledger=deployment.ledger, temporal_ui="http://127.0.0.1:1") as made.door:
        yield made
