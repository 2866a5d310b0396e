"""Reading a report in a browser."""

MARKUP = "</script><b class=x>\"é'&amp;<!--"


def drawing(canvas):
    """The canvas's picture, once what was asked for has been drawn."""
    return canvas.evaluate(
        "c => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => done(c.toDataURL()))))"
    )


def cases(page):
    return page.locator("#cases tbody tr:not([hidden]) td:first-child").all_text_contents()


def settled(page):
    """The prediction report, once it shows the chosen case."""
    page.wait_for_selector("#viewer[aria-busy=false]", state="attached")
    return page
