"""frames.py FILE: when a report is first drawn, in s, and what a frame takes while it pans, in ms."""

import sys
from pathlib import Path

from reader import chromium

# Notes the end of the first frame in which the page shows its content.
DRAWN = """window.drawn = new Promise(function poll(done) {
    const report = () => setTimeout(() => done(performance.now() / 1e3));
    requestAnimationFrame(() => (document.querySelector("main")?.hidden === false ? report() : poll(done)));
})"""
PAN = """async () => {
    const stage = document.getElementById("stage"), start = await new Promise(requestAnimationFrame);
    let end;
    for (let frame = 0; frame < 60; frame++) {
        stage.dispatchEvent(new WheelEvent("wheel", { deltaX: frame < 30 ? 3 : -3 }));
        end = await new Promise(requestAnimationFrame);
    }
    return (end - start) / 60;
}"""

with chromium() as browser:
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    page.add_init_script(DRAWN)
    page.goto(Path(sys.argv[1]).resolve().as_uri(), wait_until="commit")
    print("drawn:", page.evaluate("window.drawn"))
    for name, keys in ("half", "+"), ("close", "++++"):
        for key in keys:
            page.locator("#stage").press(key)
        print(f"{name}:", page.evaluate(PAN))
