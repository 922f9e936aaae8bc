PHONE_VIEWPORT = {"width": 390, "height": 700}


def list_overflowing_elements(page):
    """Includes the elements that a scroll container clips."""
    return page.locator("body *").evaluate_all(
        "nodes => nodes.filter(node => node.getBoundingClientRect().right > innerWidth).map(node => node.outerHTML)"
    )
