"""The page, the flame graph and speedscope in Chromium: clicked, typed at, and held against snag report."""

import re
from pathlib import Path

import pytest
from browser import open_browser
from captures import report, total
from harness import ROOT, make, snag, wait_until
from recordings import PID, Sample, random_samples, write_recording
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from test_formats import HOSTILE
from test_report import paths_of, table

MIXED = [
    Sample(["main", "python:handle", "cpython:evaluate", "python:query", "libc:read", "kernel:vfs_read"], 5),
    Sample(["main", "java:Server.run"], 3),
    Sample(["main", "javascript:render"], 2),
]
TEXTS = "return [...document.querySelectorAll(arguments[0])].map(one => one.textContent)"
CELLS = "return [...document.querySelectorAll(arguments[0])].map(row => [...row.children].map(one => one.textContent))"


class Tab:
    def __init__(self, browser):
        self.browser = browser

    def open(self, name, *arguments):
        snag("report", "-o", name, *arguments)
        self.browser.get(Path(name).resolve().as_uri())
        wait_until(lambda: not self.texts(".loading") or "cannot" in self.text("#status"), "the page")

    def texts(self, selector):
        return self.browser.execute_script(TEXTS, selector)

    def text(self, selector):
        (text,) = self.texts(selector)
        return text

    def rows(self, selector="#function-rows tr"):
        return self.browser.execute_script(CELLS, selector)

    def find(self, selector, text=None):
        found = self.browser.find_elements(By.CSS_SELECTOR, selector)
        return found[0 if text is None else self.texts(selector).index(text)]

    def type(self, *keys):
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def point(self, element, x=0):
        return ActionChains(self.browser, duration=0).move_to_element_with_offset(element, x, 0)


@pytest.fixture(scope="module")
def browser():
    with open_browser() as opened:
        yield opened


@pytest.fixture
def tab(browser):
    """A script's error fails the test, and so does anything that the page tries to fetch."""
    yield Tab(browser)
    assert browser.get_log("browser") == []


@pytest.mark.parametrize("kind, heaviest", [("Cpu", 1), ("Wall", 400_000_000)])
def test_the_table_follows_the_span_the_threads_and_the_kernel(tab, kind, heaviest):
    write_recording(random_samples(1, heaviest=heaviest), kind)
    tab.open("out.html")
    everything = table()
    assert tab.rows() == [[*row[:4], row[5], row[4]] for row in everything]

    def check(*options):
        assert sorted(tab.rows()) == sorted([*row[:4], row[5], row[4]] for row in table(*options))
        assert table(*options) != everything

    tab.point(tab.find("#ruler"), -200).click_and_hold().move_by_offset(300, 0).release().perform()
    dragged = [tab.find(bound).get_attribute("value") for bound in ("#from", "#to")]
    assert 0.9 < float(dragged[0]) < 1.3 and 1.6 < float(dragged[1]) < 2.1
    check("--from", dragged[0], "--to", dragged[1])
    tab.find("#whole").click()
    tab.type("s", "0.5", Keys.TAB, "2.25", Keys.ENTER)
    span = ["--from", 0.5, "--to", 2.25]
    check(*span)
    tab.find(".lane .name", f"worker{PID + 1} {PID}/{PID + 1}").click()
    check(*span, "--tid", PID + 1)
    tab.type("k")
    check(*span, "--tid", PID + 1, "--no-kernel")
    tab.type("k", Keys.ESCAPE)
    assert len(tab.rows()) == len(everything) and " of " not in tab.text("#amount")


def test_sorting_searching_and_the_relatives_of_a_function(tab):
    write_recording(random_samples(2))
    tab.open("out.html")
    tab.find("th button", "Function").click()
    assert [row[4] for row in tab.rows()] == sorted(row[5] for row in table())
    for is_descending in (True, False):
        tab.find("th button", "Total").click()
        assert [int(row[3]) for row in tab.rows()] == sorted((int(row[3]) for row in table()), reverse=is_descending)

    tab.type("/", "^(lex|emit)")
    assert {row[4] for row in tab.rows()} == {"lex", "emit"} == set(tab.texts(".frame.match")) - {""}
    assert tab.text("#matched") == f"{100 * total('--focus', '^(lex|emit)') / total():.2f}% match"
    tab.type(Keys.ESCAPE, "/", "pars", Keys.ENTER)
    assert tab.text("#subject") == "parse"
    trees = report("top", "--callers", "parse", "--min-percent", 0).split("\n\n")
    for side, paths in zip(("#callers", "#callees"), map(paths_of, trees)):
        path, selector = ("parse",), side
        for _ in range(2):
            selector += " > ul > li"
            rows = tab.rows(selector + " > .relative")
            assert {(*path, row[3]): int(row[1]) for row in rows} == {p: n for p, n in paths.items() if p[:-1] == path}
            path += (rows[0][3],)
            tab.find(selector + " .opener").click()
    tab.find("#callers .name", "hash").click()
    assert tab.text("#subject") == "hash"


def test_the_graph_unfolds_zooms_and_inverts(tab):
    write_recording(random_samples(3))
    tab.open("out.html")
    tab.type("e")
    fold = "4 frames: _start … setup"
    assert tab.texts(".frame")[:5] == ["all", "app", fold, "main", "serve"]
    tab.find(".frame", fold).click()
    assert tab.texts(".frame")[2:7] == ["_start", "start_main", "boot", "setup", "main"]

    weight = paths_of(report("top", "--callers", "serve").split("\n\n")[1])["serve", "lex"]
    width = tab.find(".frame", "all").rect["width"]
    assert tab.find(".frame", "lex").rect["width"] == pytest.approx(width * weight / total(), abs=1)
    tab.find(".frame", "lex").click()
    assert tab.find(".frame", "lex").rect["width"] == width
    assert f"lex {weight} samples" in tab.text("#details") and tab.text("#subject") == "lex"

    tab.type(Keys.ESCAPE, "i", "g", Keys.DOWN, Keys.RIGHT, Keys.ENTER)
    share, count, *_, name = table()[1]
    assert tab.text("#details").startswith(f"{name} {count} samples, {share}")
    assert tab.texts(".frame")[:2] == ["all", name]


def test_each_kind_of_code_has_its_colour_in_both_themes_and_in_the_svg(tab):
    write_recording(MIXED)
    names = ["handle", "Server.run", "render", "main", "vfs_read"]

    def colours(selector, style):
        values = [selector(name).value_of_css_property(style) for name in names]
        found = [[int(part) for part in re.findall(r"\d+", value)[:3]] for value in values]
        assert all(sum(abs(x - y) for x, y in zip(a, b)) > 30 for i, a in enumerate(found) for b in found[:i])
        return found

    tab.open("out.html", "--all-frames")
    assert "evaluate" in tab.texts(".frame")
    tab.open("out.html")
    assert "evaluate" not in tab.texts(".frame")
    assert tab.texts("#legend > span") == ["Python", "Java", "JavaScript", "native", "kernel"]
    light = colours(lambda name: tab.find(".frame", name), "background-color")
    tab.type("d")
    dark = colours(lambda name: tab.find(".frame", name), "background-color")
    assert max(map(sum, dark)) < min(map(sum, light))
    tab.open("out.svg")
    assert colours(lambda name: tab.find(f'g[data-name="{name}"] rect'), "fill") == light


def test_hostile_names_stay_text_and_an_empty_profile_opens(tab):
    names = [*HOSTILE, "</script><img src=x onerror=alert(1)>", "<!--<script>"]
    write_recording([Sample(["main", name]) for name in names], title="</title></script><img src=x>")
    tab.open("out.html")
    shown = [line.split(" app     ")[1] for line in report("top").splitlines()[2:]]
    assert sorted(row[4] for row in tab.rows()) == sorted(shown) and len(shown) == len(names) + 1
    assert tab.browser.title == "</title></script><img src=x>"
    tab.type("t", Keys.DOWN)
    assert tab.text("#subject") == shown[0]
    assert tab.texts("img") == [] and len(tab.texts("script")) == 4
    tab.open("out.html", "--focus", "absent")
    assert (tab.text("#amount"), tab.rows(), tab.texts(".frame")) == ("0 samples", [], ["all"])


def test_a_name_that_looks_like_a_pattern_finds_only_itself(tab):
    write_recording([Sample(["main", "F::operator()"], 1), Sample(["main", "F::operator|"], 3)])
    tab.open("out.html")
    tab.type("/", "F::operator()")
    assert tab.text("#matched") == "25.00% match"


def test_the_svg_zooms_searches_and_unfolds(tab):
    trunk = ["_start", "boot", "setup", "main", "serve"]
    stacks = {("parse",): 30, ("parse", "lex"): 10, ("emit",): 60}
    write_recording([Sample([*trunk, *stack], weight) for stack, weight in stacks.items()])
    tab.open("out.svg")

    def box(name):
        return tab.find(f'g[data-name="{name}"] rect')

    def shares():
        whole = box("all").rect["width"]
        return [round(100 * box(name).rect["width"] / whole) for name in ("parse", "lex", "emit", "boot")]

    assert shares() == [40, 10, 60, 0]
    tab.point(box("lex")).perform()
    assert tab.text("#details") == "lex (10 samples, 10.00%) in app"
    tab.point(box("parse")).click().perform()
    assert shares() == [100, 25, 0, 0]
    tab.point(box("3 frames: _start … setup")).click().perform()
    assert shares() == [100, 25, 0, 100]
    tab.point(tab.find("#reset")).click().perform()
    assert shares() == [40, 10, 60, 0]
    tab.type("/", "^(parse|lex)")
    assert (tab.text("#matched"), tab.texts(".match text")) == ("40.00% match", ["parse", "lex"])


def test_speedscope_loads_the_export(tab):
    make("build/viewers/node_modules/.installed")
    write_recording(random_samples(4))
    snag("report", "-o", "out.speedscope.json")
    tab.browser.get((ROOT / "build/viewers/node_modules/speedscope/dist/release/index.html").as_uri())
    wait_until(lambda: tab.texts("#file"), "speedscope")
    tab.find("#file").send_keys(str(Path("out.speedscope.json").resolve()))
    wait_until(lambda: "snag record" in tab.browser.title, "the profile")
    tab.type("3")
    wait_until(lambda: tab.rows("table > tr"), "the table")
    # A cell has a time and a share, and a sample stands for a millisecond.
    shown = {name: [cell.split("ms")[0] for cell in (own, whole)] for whole, own, name in tab.rows("table > tr")}
    expected = {row[5]: [f"{row[1]}.00", f"{row[3]}.00"] for row in table() if row[1] != "0"}
    assert {name: shown[name] for name in expected} == expected
