"""A reader of reports: headless Chromium, with a mouse and a keyboard."""

import json
import os
import re
import shutil
import sys
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

UNITS = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
TIME = r"([\d.,]+)\s(s|ms|µs|ns)\b"


def seconds(text):
    return [float(number.replace(",", "")) * UNITS[unit] for number, unit in re.findall(TIME, text)]


class Report:
    def __init__(self, page, folder):
        self.page, self.folder = page, folder
        self.profile = json.loads((folder / "profile.json").read_text())
        self.regions = {region["name"]: region for region in self.profile["regions"]}

    def settle(self):
        self.page.evaluate("new Promise(requestAnimationFrame)")

    def text(self, selector):
        self.settle()
        return self.page.inner_text(selector)

    def texts(self, selector):
        self.settle()
        return self.page.locator(selector).all_inner_texts()

    def window(self):
        return seconds(self.text("#window"))

    def press(self, key):
        self.page.locator("#stage").press(key)

    def point(self, row, time, depth=0):
        """Where a time lies in a row, or in a strip of its call stack."""
        (start, end), axis = self.window(), self.page.locator("#axis").bounding_box()
        self.page.locator("#scroller").scroll_into_view_if_needed()
        top = self.page.locator(f'#labels [title="{row}"]').bounding_box()["y"]
        assert start <= time <= end
        return axis["x"] + axis["width"] * (time - start) / (end - start), top + (20 + 17 * depth if depth else 3)

    def hover(self, *place):
        self.page.mouse.move(*self.point(*place))
        return self.texts("#tip .stack .name")

    def colour(self, *place):
        read = """([x, y]) => {
            const canvas = document.getElementById("pixels"), box = canvas.getBoundingClientRect();
            const [red, green, blue, alpha] = canvas.getContext("2d").getImageData(x - box.x, y - box.y, 1, 1).data;
            return alpha ? `rgb(${red}, ${green}, ${blue})` : null;
        }"""
        return self.page.evaluate(read, self.point(*place))

    def colour_of(self, name):
        swatch = self.page.locator("#nodes .name", has_text=name).first.locator(".swatch")
        return swatch.evaluate("it => getComputedStyle(it).backgroundColor")

    def drag(self, start, end):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=2)
        self.page.mouse.up()

    def zoom_to(self, row, start, end):
        points = self.point(row, start), self.point(row, end)
        self.page.keyboard.down("Shift")
        self.drag(*points)
        self.page.keyboard.up("Shift")


@contextmanager
def chromium():
    path = shutil.which("chromium") or sys.exit("chromium is not on the PATH")
    with sync_playwright() as playwright:
        # Its sandbox does not work for root.
        yield playwright.chromium.launch(
            executable_path=path, args=["--disable-gpu"], chromium_sandbox=os.geteuid() != 0
        )


@contextmanager
def opened(browser, folder, **options):
    """Fails on any error of the page, and on any request that leaves it."""
    page, problems, address = browser.new_page(**options), [], (folder / "report.html").as_uri()
    page.set_default_timeout(20_000)
    page.on("console", lambda it: it.type in ("error", "warning") and problems.append(it.text))
    page.on("pageerror", lambda it: problems.append(it.message))
    page.on("dialog", lambda it: (problems.append("a dialog"), it.dismiss()))
    page.on("request", lambda it: it.url == address or it.url.startswith("data:") or problems.append(it.url))
    try:
        page.goto(address)
        page.wait_for_selector("main")
        yield Report(page, folder)
    finally:
        page.close()
        problems = [it for it in problems if "willReadFrequently" not in it]
        assert not problems, problems
