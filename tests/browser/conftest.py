import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def browser():
    executable = shutil.which("chromium")
    assert executable, "the browser tests need chromium on PATH"
    # DNS resolution is disabled, so neither a page nor the browser can reach an external host.
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        # Chromium's sandbox cannot start as root. Playwright's default disables it for every user.
        yield playwright.chromium.launch(
            executable_path=executable, args=[*flags, "--no-proxy-server"], chromium_sandbox=os.geteuid() != 0
        )


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a dialog, a Content Security Policy violation or an external request."""
    errors = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        page.on(
            "request",
            lambda request: request.url.startswith(("http://127.0.0.1:", "file:", "data:")) or errors.append(request),
        )
        yield page
    assert errors == []
