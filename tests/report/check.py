"""check.py FOLDER: holds the reports of `programs/lopsided.c` to what the other back ends have written."""

import json
import re
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from playwright.sync_api import expect
from reader import chromium, opened, seconds

HOSTILE = "</script><img onerror=alert(1) src=x>"


def assert_near(value, expected, tolerance=0.01):
    assert abs(value - expected) <= tolerance * abs(expected), f"{value} is not {expected}"


def assert_equal(value, expected):
    assert value == expected, f"{value} is not {expected}"


def read_calls(path):
    """From the `Default` back end: by rank, the main thread's calls as (stack, start, stop)."""
    calls, stacks, mains = defaultdict(list), defaultdict(list), {}
    for line in path.read_text().splitlines():
        time, _, rank, _, thread, verb, name = line.split(" ", 6)
        stack = stacks[rank]
        if mains.setdefault(rank, thread) != thread:
            continue
        if verb == "stop":
            calls[f"rank {rank}"].append(([it[0] for it in stack], stack.pop()[1], float(time)))
        else:
            stack.append((name, float(time)))
    return calls


def find(calls, name, index=0):
    return [call for call in calls if call[0][-1] == name][index]


def middle(call):
    return (call[1] + call[2]) / 2


def check_figures(report):
    """The tables and the tree against profile.json, and the efficiencies against talp.json."""
    page, shown = report.page, {}
    cells = "rows => rows.map(row => [...row.cells].map(cell => [cell.innerText, cell.title]))"
    for (name, _), *figures in page.eval_on_selector_all("#regions tbody tr", cells):
        shown[name] = [int(title.split()[0]) for _, title in figures[:3]]
        assert_equal(int(figures[0][0].replace(",", "")), shown[name][0])
        for (text, _), exact in zip(figures[1:3], shown[name][1:]):
            assert_near(seconds(text)[0], exact / 1e9)
    keys = ["calls", "exclusive_ns", "inclusive_ns"]
    assert_equal(shown, {name: [region[key] for key in keys] for name, region in report.regions.items()})
    for sign in -1, 1:
        page.click("#regions th >> text=Calls")
        calls = [shown[name][0] for name in report.texts("#regions td .name")]
        assert_equal(calls, sorted(calls, key=lambda it: sign * it))

    page.eval_on_selector_all(
        "#nodes", "() => { for (let it; (it = document.querySelector('#nodes [aria-expanded=false]')); ) it.click() }"
    )
    nodes = "nodes => nodes.map(node => [node.children[1].innerText, node.children[2].title])"
    for metric, key in ("Calls", "calls"), ("Exclusive time", "exclusive_ns"), ("Inclusive time", "inclusive_ns"):
        page.select_option("#metric", label=metric)
        report.settle()
        sums = defaultdict(int)
        for name, title in page.eval_on_selector_all(".node", nodes):
            sums[name] += int(title.split()[0].replace(",", ""))
        assert_equal(sums, {name: region[key] for name, region in report.regions.items()})

    talp = json.loads((report.folder / "talp.json").read_text())["Application"]["Global"]
    factors = page.eval_on_selector_all(
        "#efficiencies li", "all => all.map(it => [it.dataset.key, it.lastChild.innerText])"
    )
    assert_equal(len(factors), 8)
    assert_equal(factors, [[key, f"{100 * talp[key]:.0f}%"] for key, _ in factors])

    matrix = page.locator("#matrix canvas")
    for x, y, text in (300, 100, "0 to rank 1: 3 messages, 3.00 kB"), (100, 300, "1 to rank 0: 0 messages, 0 B"):
        matrix.hover(position={"x": x, "y": y})
        assert_equal(report.text("#tip"), f"From rank {text}")
    assert HOSTILE in shown and page.locator("img").count() == 0


def check_findings(report):
    finding = report.page.locator("#findings li", has_text="in t_prepare")
    assert re.search(r"Rank 1 computes \d+% longer .* wait .* in MPI_Allreduce", finding.inner_text())
    assert 0.9 < seconds(finding.inner_text())[0] * 1e9 / report.regions["MPI_Allreduce"]["exclusive_ns"] <= 1
    assert "Measuring took at most" in report.text("#measurement")
    finding.get_by_role("link").click()
    assert_equal(report.texts(".node.selected .name"), ["t_prepare"])
    assert re.search("Useful time\n+Mean .* on rank 0 to .* on rank 1", report.text("#spread"))
    report.page.click("#selection")


def check_pointer(report, calls):
    for row, name in [("rank 0", "MPI_Allreduce"), ("rank 1", "t_sleep"), ("rank 1", HOSTILE)]:
        stack, start, stop = call = find(calls[row], name)
        assert_equal(report.hover(row, middle(call)), stack)
        assert_near(seconds(report.texts("#tip .stack .number")[-1])[0], stop - start)
        assert_equal(report.colour(row, middle(call)), report.colour_of(name))
    stack, _, stop = find(calls["rank 0"], "t_sleep", 1)
    assert_equal(report.hover("rank 0 thread 1", stop - 0.02), stack)
    assert stack[1].startswith("!$omp parallel")

    untraced = middle(find(calls["rank 0"], "t_untraced"))
    assert report.hover("rank 0", untraced) == ["t_untraced"] and "Not traced" in report.text("#tip")
    pixel = report.window()[1] / report.page.locator("#axis").bounding_box()["width"]
    hatch = {report.colour("rank 0", untraced + step * pixel) for step in range(7)}
    assert_equal(hatch, {None, report.colour_of("t_untraced")})

    sent, received = find(calls["rank 0"], "MPI_Send")[1], find(calls["rank 1"], "MPI_Recv")[2]
    ends = zip(report.point("rank 0", sent), report.point("rank 1", received))
    x, y = (statistics.mean(pair) for pair in ends)
    report.page.mouse.move(x, y + 11)
    assert "Message from rank 0 to rank 1: 1.00 kB, tag 7" in report.text("#tip")


def check_zoom(report, calls):
    page, whole, call = report.page, report.window(), find(calls["rank 1"], "t_tick", 1234)
    assert_near(whole[1], report.profile["duration_ns"] / 1e9)
    page.mouse.move(*report.point("rank 1", middle(call)))
    page.keyboard.down("Control")
    for _ in range(4):
        page.mouse.wheel(0, -120)
    page.keyboard.up("Control")
    report.settle()
    start, end = report.window()
    assert_near(end - start, whole[1] / 16)
    assert_equal(report.hover("rank 1", middle(call)), ["t_tick"])
    assert_near(seconds(report.texts("#tip .stack .number")[0])[0], call[2] - call[1])

    length = end - start
    report.drag(report.point("rank 0", start + length / 4), report.point("rank 0", start + length * 3 / 4))
    assert_near(start - report.window()[0], length / 2, 0.02)
    for key, moved, factor in ("ArrowLeft", -0.7, 1), ("+", -0.45, 0.5), ("ArrowRight", -0.35, 0.5), ("-", -0.6, 1):
        report.press(key)
        now = report.window()
        assert_near(now[0] - start, moved * length, 0.03)
        assert_near(now[1] - now[0], factor * length)
    report.press("0")
    assert_equal(report.window(), whole)

    _, start, stop = call = find(calls["rank 0"], "MPI_Allreduce")
    page.mouse.dblclick(*report.point("rank 0", middle(call)))
    assert_near(report.window()[0], start - (stop - start) / 10)
    assert_near(report.window()[1], stop + (stop - start) / 10)
    report.press("0")
    report.press("Escape")


def check_focus(report, calls):
    """The filter, and the links between the tree and the timeline."""
    page = report.page
    places = [
        ("rank 0", "MPI_Allreduce", 0),
        ("rank 1", "t_sleep", 0),
        ("rank 1", "t_sleep", 1),
        ("rank 1", HOSTILE, 0),
    ]
    places = [(row, middle(find(calls[row], name, index)), name) for row, name, index in places]

    def lit():
        return [report.colour(row, time) == report.colour_of(name) for row, time, name in places]

    assert_equal(lit(), [True, True, True, True])
    page.fill("#filter", "T_SL")
    assert_equal(lit(), [False, True, True, False])
    assert_equal(report.texts("#regions td .name"), ["t_sleep"])
    page.fill("#filter", "")
    page.click("#nodes .name >> text=t_prepare")
    assert_equal(lit(), [True, True, False, False])
    inclusive = [stop - start for _, start, stop in (find(calls[row], "t_prepare") for row in ["rank 0", "rank 1"])]
    page.select_option("#metric", label="Inclusive time")
    report.settle()
    for column, expected in zip(page.locator(".columns-chart > div").all(), inclusive, strict=True):
        assert_near(seconds(column.get_attribute("aria-label"))[0], expected)

    page.mouse.click(*report.point(*places[2][:2]))
    assert_equal(lit(), [False, False, True, False])
    assert_equal(report.texts(".node.selected .name"), ["t_sleep"])
    assert "Under t_step › !$omp parallel" in report.text("#spread")
    report.press("Escape")

    page.click('#labels [title="rank 1"]')
    for depth, name in enumerate(["t_prepare", "t_sleep"], 1):
        assert_equal(report.colour(*places[1][:2], depth), report.colour_of(name))
    page.mouse.click(*report.point(*places[1][:2], 1))
    assert_equal(report.texts(".node.selected .name"), ["t_prepare"])
    page.mouse.click(*report.point(*places[3][:2], 1))
    assert_equal(report.texts("#selection, #spread h2"), [HOSTILE, HOSTILE])
    assert_equal(page.locator("img").count(), 0)


def check_sockets(report):
    """Two sockets with two controllers each."""
    node, rows = report.profile["node"], [row.split("\t") for row in report.texts("#memory tbody tr")]
    names = [row[0].split(".", 1)[1] for row in rows]
    assert_equal(names, [f"Skt{socket}{part}" for socket in (0, 1) for part in ("", ".MC0", ".MC1")])
    for name, row in zip(names, rows):
        assert_near(float(row[1].split()[0]), node["bandwidth_gb_s"] / (4 if "MC" in name else 2), 0.03)
        assert_near(float(row[4]), node["stress"], 0.05)
    # A dot in the middle colour lies on the curve. The axes have margins, and reach past the curve and the samples.
    has_dot = """(canvas, [across, up]) => {
        const [x, y] = [56 + across * (canvas.width - 72), 282 - up * 272];
        const pixels = canvas.getContext("2d").getImageData(x - 3, y - 3, 7, 7).data;
        const isDot = at => [33, 145, 140].every((value, channel) => Math.abs(pixels[at + channel] - value) < 30);
        return pixels.some((_, at) => at % 4 === 0 && isDot(at));
    }"""
    most = max(256, *(float(row[2].split()[0].replace(",", "")) for row in rows))
    dots = [
        report.page.eval_on_selector("#memory canvas", has_dot, [128 / most / 1.04, ns / 178 / 1.04])
        for ns in (114, 90)
    ]
    assert_equal(dots, [True, False])

    for name, expected in ("Bandwidth", node["bandwidth_gb_s"]), ("Power", node["energy_j"] / report.window()[1]):
        report.page.locator(".track", has_text=name).locator("canvas").hover()
        assert_near(sum(float(it.split()[0]) for it in report.texts("#tip li > :last-child")), expected, 0.2)


def check_reduced(report, calls):
    """The rare call is exact among thousands that are merged, and the window to cut is the one shown."""
    page, grain = report.page, seconds(report.text("#reduction"))[0]
    ticks = sorted(
        (stop - start, row, start) for row in calls for stack, start, stop in calls[row] if stack == ["t_tick"]
    )
    # One of the program's own, unless the machine has held up another for longer.
    length, row, start = max(tick for tick in ticks if tick[0] < 0.99 * grain)
    assert length >= 0.0029
    page.click("#nodes .name >> text=t_tick")
    expect(page.locator("#spread h2")).to_have_text("t_tick")
    page.click("#spread a")
    assert_near(report.window()[1] - report.window()[0], 1.2 * ticks[-1][0])
    report.press("Escape")
    report.press("0")
    report.zoom_to(row, start - 0.02, start + 0.03)
    assert_equal(report.hover(row, start + length / 2), ["t_tick"])
    assert_near(seconds(report.texts("#tip .stack .number")[0])[0], length)
    _, row, start = ticks[len(ticks) // 2]
    report.press("0")
    report.zoom_to(row, start - 0.005, start + 0.005)
    assert report.hover(row, start) == [] and report.texts("#tip .merged .name") == ["t_tick"]
    cut = re.search(r"--from (\d+)us --to (\d+)us", report.text("#reduction"))
    for micros, shown in zip(cut.groups(), report.window()):
        assert_near(int(micros) / 1e6, shown, 0.001)


def check(browser, folder):
    calls = read_calls(folder / "events.txt")
    with opened(browser, folder / "out") as report:
        check_figures(report)
        check_findings(report)
        check_pointer(report, calls)
        check_zoom(report, calls)
        check_focus(report, calls)
        check_sockets(report)
        assert "ru_minflt" in report.texts(".track .name") and report.page.is_hidden("#reduction")
    with opened(browser, folder / "reduced", color_scheme="dark") as report:
        check_reduced(report, calls)
    with opened(browser, folder / "window") as report:
        assert "This is a window" in report.text("#measurement") and not report.texts("#efficiencies li")
    with opened(browser, folder / "unfinished") as report:
        assert "No figure is exact (~): the recording was cut short" in report.text("#measurement")
    with opened(browser, folder / "profile") as report:
        check_figures(report)
        check_findings(report)
        assert "no timeline" in report.text("#timeline") and report.page.is_hidden("#stage")


with chromium() as browser:
    check(browser, Path(sys.argv[1]).resolve())
