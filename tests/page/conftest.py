import pytest
import pytest_asyncio
from playwright.async_api import async_playwright

from tests.page.harness import CHROMIUM_FLAGS, ledger_page
from tests.support.outside import program


@pytest.fixture
async def site(tmp_path):
    async with ledger_page(tmp_path) as served:
        yield served


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    """One for all of a module's tests, which `IN_BROWSER` keeps on one loop and one worker."""
    chromium = program("chromium")
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        yield launched
        await launched.close()


@pytest_asyncio.fixture(loop_scope="module")
async def tab(browser):
    """A browser tab. `tab.complaints` gathers script errors and breaches of the page's policy."""
    page = await browser.new_page(viewport={"width": 1100, "height": 500})
    page.complaints = []
    page.on("pageerror", lambda error: page.complaints.append(str(error)))
    page.on("console", lambda line: page.complaints.append(line.text))
    await page.clock.install()
    yield page
    await page.close()
