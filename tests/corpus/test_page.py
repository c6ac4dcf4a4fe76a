"""The page, used in a browser as a person would use it."""

import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from corpus.findings import Cell, Extent, Hit, Impact, Instead, Outcome, Status
from corpus.output import page_words
from corpus.output.page import page
from corpus.store.corpus import Corpus
from oracles.cases import program_case
from oracles.results.blame import Blame, ExportStage, Function, Pass
from oracles.results.failures import Flaw, Symptom, Verdict, Wording
from oracles.stages import Stage
from tests.support import HOSTILE, V0, X, call, program, specimen

VERSIONS = {"torch": "2.0", "onnxruntime": "1.0"}
ADVICE = "Support for this operator was added in version 12, try exporting with this version"
ISSUE = "https://example.org/issues?id=7&page=2"
PHONE = {"width": 360, "height": 700}
LOUD = {"symptom": Symptom.RUNTIME_ERROR, "mismatch": None}
TRIED = ("scatter_add", "matmul", "permute", "clone", "exp", "expand", "outer", "relu", "tanh", "erf", "cosh", "atan")


def by_dynamo(one):
    return replace(one, case=replace(one.case, exporter="dynamo", opset=18))


def after(first, one, stand_ins=()):
    """With another op before its own."""
    calls = call(f"torch.{first}", X), call(f"torch.{one.ops[0]}", V0)
    case = program_case(program([np.ones(1, "float32")], *calls), one.case.exporter, one.case.opset)
    return replace(one, case=case, stand_ins=stand_ins)


def refusal(op, opset):
    message = f"UnsupportedOperatorError: Exporting 'aten::{op}' to opset {opset} is not supported. {ADVICE}"
    one = specimen(op, opset=opset, message=message, kind=Wording("unsupported"), backend="", stage=Stage.EXPORT)
    return replace(one, failure=replace(one.failure, verdict=Verdict.GAP, symptom=Symptom.EXPORT_ERROR, mismatch=None))


def fill(corpus):
    """Every op in TRIED has passed everywhere, so that only a finding can keep a cell from being green."""
    origin = corpus.begin(1, {}, VERSIONS, ())
    in_a_function = Blame("exporter", site=Function("aten_softmax"))
    export_error = {"symptom": Symptom.EXPORT_ERROR, "mismatch": None, "backend": "", "stage": Stage.EXPORT}
    specimens = {
        "scatter_add": specimen("scatter_add", opset=10, message="axis 0 is not valid", **LOUD),
        "exp": specimen("exp", "int32", traits=["integers"]),
        "expand": specimen("expand", message="expected an export", **export_error),
        "clone": after("clone", specimen("relu_"), stand_ins=(0,)),
        "matmul": after("permute", specimen("matmul", blame=Blame("onnxruntime-optimizer"), optimized=True)),
        "softmax": by_dynamo(specimen("softmax", blame=in_a_function)),
        "filed": specimen("tanh", "float64", traits=["float64"], kind=Flaw.FLOAT32_PRECISION),
        "fixed": specimen("cosh"),
        "ignored": specimen("atan"),
        "hostile": specimen("sin", message=HOSTILE, **LOUD),
        "refusal": refusal("outer", 10),
    }
    ids = {name: corpus.add(one, origin)[0] for name, one in specimens.items()}
    ids["pending"] = corpus.add_pending(specimen("erf", blame=Blame("undetermined")), origin)
    corpus.record_hits(origin, {Hit(ids["scatter_add"], 10, "float16"): 1})
    instead = {"10": Instead.PASSES, "int8": Instead.PASSES}
    instead |= {"int64": Instead.FAILS_OTHERWISE, "dynamo": Instead.FAILS_OTHERWISE}
    dtypes = {"int32": True, "int8": False, "int64": False}
    corpus.keep_extent(ids["exp"], Extent({10: False, 17: True}, dtypes, {"dynamo": False}, instead))
    corpus.update(ids["filed"], status=Status.FILED, url=ISSUE, note="They want a smaller case")
    corpus.update(ids["hostile"], url="javascript:document.title=1", note=HOSTILE)
    corpus.update(ids["fixed"], status=Status.FIXED)
    corpus.update(ids["ignored"], status=Status.IGNORED)
    tallies = {
        (Cell(exporter, backend, opset, op, dtype), Outcome.PASSED): 2
        for exporter, opsets in {"torchscript": (10, 17), "dynamo": (18,)}.items()
        for backend in ("onnxruntime", "tvm")
        for opset in opsets
        for op in (*TRIED, "max_pool2d")
        for dtype in ("float32", "float64", "float16", "int64", "int32", "int8")
    }
    refused = Cell("torchscript", "onnxruntime", 10, "outer", "float32")
    del tallies[refused, Outcome.PASSED]
    corpus.record_tallies(origin.environment, tallies | {(refused, Outcome.GAP): 3})
    newer = corpus.environment(VERSIONS | {"torch": "2.1"})
    cells = (Cell("torchscript", "onnxruntime", 17, op, "float32") for op in ("cosh", "atan"))
    corpus.record_tallies(newer, {(cell, Outcome.PASSED): 1 for cell in cells})
    return ids


def confirmed(corpus):
    return [one for one in corpus.findings() if one.verdict == Verdict.BUG and one.status != Status.PENDING]


class Site:
    """A corpus, and its page in a file."""

    def __init__(self, folder):
        self.corpus, self.file = Corpus(folder / "corpus.db", create=True), folder / "index.html"

    def write(self, bugs=None):
        self.file.write_text(page(self.corpus, confirmed(self.corpus) if bugs is None else bugs, {}), encoding="utf-8")
        return self.file.as_uri()


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while Playwright runs, no other event loop can."""
    path = shutil.which("chromium") or shutil.which("google-chrome")
    if not path:
        give_up = pytest.fail if os.environ.get("REQUIRE_BROWSER") else pytest.skip
        give_up("the page's tests need chromium or google-chrome on PATH")
    expect.set_options(timeout=30_000)  # for a busy machine
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("page"))
    with site.corpus:
        site.ids = fill(site.corpus)
        site.url = site.write()
        yield site


@pytest.fixture
def new_site(tmp_path):
    site = Site(tmp_path)
    with site.corpus:
        yield site


@pytest.fixture(scope="module")
def only_tab(browser):
    return browser.new_page()


@pytest.fixture
def tab(only_tab, site):
    """Open at the page. No test may make it throw, or ask for anything but its own file."""
    problems = []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda message: problems.append(message.text),  # where a blocked request is reported
        "request": lambda request: request.url.partition("#")[0].endswith("/index.html") or problems.append(request),
    }
    for event, listener in listeners.items():
        only_tab.on(event, listener)
    only_tab.set_viewport_size({"width": 1280, "height": 800})
    only_tab.goto(site.url)  # with no "#" in it, this loads the page anew
    yield only_tab
    for event, listener in listeners.items():
        only_tab.remove_listener(event, listener)
    assert problems == []


def rows(tab):
    return tab.locator("#list li a")


def listed(tab, site):
    """The names that `fill` has for the rows."""
    names = {finding: name for name, finding in site.ids.items()}
    links = rows(tab).evaluate_all("rows => rows.map((row) => row.hash)")
    return [names[link.rpartition("id=")[2]] for link in links]


def control(tab, name):
    return tab.locator(f".view:visible [name={name}]")


def open_map(tab, setup="TorchScript exporter → ONNX Runtime (onnxruntime 1.0, torch 2.0)", opset=""):
    tab.get_by_role("link", name="What is safe to export?").click()
    control(tab, "setup").select_option(label=setup)
    control(tab, "opset").select_option(str(opset))


def cell(tab, op, dtype):
    return tab.locator(f'[data-cell="{op}/{dtype}"]')


def verdicts(tab, *names):
    labels = dict(tab.locator("#map a").evaluate_all("cells => cells.map((one) => [one.dataset.cell, one.ariaLabel])"))
    return [labels[name].partition(": ")[2] for name in names]


def focused(tab):
    return tab.locator(":focus")


# The list


def test_it_leads_with_the_high_impact_causes(tab, site):
    live = [one for one in confirmed(site.corpus) if one.status.is_live]
    impacts = {one.id: one.impact for one in live}
    shown = [impacts[site.ids[name]] for name in listed(tab, site)]
    assert shown == sorted(impacts.values(), key=["high", "medium", "low"].index)
    assert (shown[0], shown[-1]) == ("high", "low")
    expect(tab.locator("#list h2").first).to_contain_text("High impact")
    rows(tab).first.click()
    for reason in site.corpus.finding(site.ids[listed(tab, site)[0]]).impact_reasons:
        expect(tab.locator("#panel")).to_contain_text(reason, ignore_case=True)


def test_twins_share_a_row_and_each_is_still_found(tab, new_site, monkeypatch):
    origin = new_site.corpus.begin(1, {}, VERSIONS, ())
    for op in ("sin", "cos", "tan"):
        new_site.corpus.add(specimen(op), origin)
    of_op = {one.ops[0]: one for one in new_site.corpus.findings()}
    findings = [
        replace(of_op["sin"], cause="c-1", impact=Impact.HIGH),
        replace(of_op["cos"], cause="c-1", impact=Impact.MEDIUM),
        replace(of_op["tan"], cause="c-2", impact=Impact.LOW),
    ]
    monkeypatch.setattr(new_site.corpus, "findings", lambda: findings)
    tab.goto(new_site.write())
    expect(tab.locator("#totals")).to_have_text("2 causes, in 3 findings: 1 of high impact, 0 medium and 1 low.")
    expect(control(tab, "impact").locator("option")).to_have_text(["Any", "High (1)", "Low (1)"])
    expect(rows(tab)).to_have_count(2)
    rows(tab).filter(has_text="and 1 more finding").click()
    expect(tab.locator("#panel")).to_contain_text("fuzz report c-1")
    expect(tab.locator("#panel .rows a")).to_have_count(1)
    for op in ("sin", "cos"):
        control(tab, "q").fill(op)
        expect(rows(tab)).to_contain_text([op])


def test_it_speaks_in_words(tab, site):
    assert (set(page_words.SYMPTOMS), set(page_words.STATUSES)) == (set(Symptom), set(Status))
    finding = site.corpus.finding(site.ids["matmul"])
    stages = [*ExportStage, Stage.EXPORT, Stage.TRANSFORM, Stage.CHECK, Stage.RUN]
    assert [stage for stage in stages if " " not in page_words.stage(replace(finding, stage=stage))] == []
    tab.goto(f"{site.url}#id={finding.id}")
    expect(tab.locator("#panel")).to_contain_text("ONNX Runtime's optimizer")
    text = tab.locator("body").inner_text()
    assert "Fails to load or run" in text
    assert [word for word in ("runtime_error", "export_error", "undefined", "null", "false") if word in text] == []


def test_a_search_is_for_ops_and_whole_words(tab, site):
    for query, found in [
        ("exp", ["exp"]),  # and not expand, expected or exporter
        ("clone", ["clone"]),  # which its title leaves out
        (" Torch.EXP() ", ["exp"]),
        ("aten::relu", ["clone"]),
        ("nn.ScatterAdd", ["scatter_add"]),
        ("scatter add", ["scatter_add"]),
        ("scatt", ["scatter_add"]),
        ("valid AXIS", ["scatter_add"]),
        ("smaller case", ["filed"]),
        ("outer", []),
        ("[", []),
    ]:
        control(tab, "q").fill(query)
        assert listed(tab, site) == found, query


def test_a_search_that_finds_nothing_says_where_to_look(tab, site):
    for query, way_out, found in [
        (site.ids["fixed"][:6], "Show every status", ["fixed"]),
        ("matmull", "matmul", ["matmul"]),
        ("outer", "See 1 refusal", ["refusal"]),
    ]:
        tab.goto(site.url)
        control(tab, "q").fill(query)
        expect(rows(tab)).to_have_count(0)
        tab.locator("#matches").get_by_role("link", name=way_out).click()
        expect(rows(tab)).to_have_count(1)
        assert listed(tab, site) == found


def test_the_filters_combine_and_say_how_many_rows_they_give(tab, site):
    def impact(name):
        return site.corpus.finding(site.ids[name]).impact

    listed_at_first = listed(tab, site)
    control(tab, "symptom").select_option(label="Fails to load or run (2)")
    assert sorted(listed(tab, site)) == ["hostile", "scatter_add"]
    control(tab, "symptom").select_option("")
    control(tab, "impact").select_option("high")
    assert sorted(listed(tab, site)) == sorted(name for name in listed_at_first if impact(name) == "high")
    control(tab, "blame").select_option(label="ONNX Runtime's optimizer (1)")
    assert listed(tab, site) == ["matmul"]
    control(tab, "q").fill("softmax")
    tab.get_by_role("link", name="Drop the filters (1)").click()
    expect(control(tab, "blame")).to_have_value("")
    assert listed(tab, site) == ["softmax"]
    control(tab, "q").fill("")
    control(tab, "exporter").select_option("dynamo")
    assert sorted(listed(tab, site)) == ["exp", "matmul", "softmax"]  # two were found through the other one


def test_a_filed_bug_has_its_url_and_its_note(tab):
    rows(tab).filter(has_text="Filed").click()
    expect(tab.get_by_role("link", name=ISSUE)).to_have_attribute("href", ISSUE)
    expect(tab.locator("#panel")).to_contain_text("They want a smaller case")


def test_a_finding_has_its_script_and_its_graph(tab):
    rows(tab).filter(has_text="matmul").click()
    expect(tab.locator("pre")).to_contain_text("v1 = torch.matmul(v0)")
    expect(tab.locator(".graph text")).to_have_text(["x0", "permute", "matmul"])


def test_the_ordinary_case_is_beside_the_smallest_and_marks_the_map(tab, new_site):
    fill(new_site.corpus)
    ordinary = specimen("expand", opset=10, size=8, message="expected 0, got NaN")
    slight = replace(specimen("expand", "float64", kind=Flaw.FLOAT32_PRECISION), ordinary=by_dynamo(ordinary))
    finding, _ = new_site.corpus.add(by_dynamo(slight), new_site.corpus.begin(1, {}, VERSIONS, ()))
    tab.goto(f"{new_site.write()}#id={finding}")
    expect(tab.locator(".message")).to_have_text(["expected 1, got 2", "expected 0, got NaN"])
    open_map(tab, "Dynamo exporter → TVM")
    assert verdicts(tab, "expand/float32", "expand/float64") == ["known bug"] * 2


def test_refusals_are_listed_with_the_exporters_advice(tab, site):
    tab.get_by_role("link", name="Refusals").click()
    expect(rows(tab)).to_contain_text([ADVICE])
    assert listed(tab, site) == ["refusal"]


def test_users_text_stays_text(tab, site):
    tab.goto(f"{site.url}#id={site.ids['hostile']}")
    for place in (".note", ".message"):
        expect(tab.locator(place)).to_contain_text('</script><img src=x onerror="document.title=1">')
    expect(tab.locator(".decision")).to_contain_text("javascript:")
    assert tab.locator("img, a:not([href^='#'])").count() == 0
    markup = "<img src=x>"
    for view in ("bugs", "map"):
        fields = "&".join(f"{field}={markup}" for field in ("q", "symptom", "rows", "setup", "opset", "op", "id"))
        tab.goto(f"{site.url}#view={view}&{fields}")
        expect(tab.locator("#panel h2")).to_contain_text(markup)
        expect(control(tab, "op" if view == "map" else "q")).to_have_value(markup)
        assert tab.locator("img").count() == 0


def test_a_long_list_is_drawn_a_part_at_a_time(tab, new_site):
    with new_site.corpus.writing():
        origin = new_site.corpus.begin(1, {}, VERSIONS, ())
        for number in range(160):
            new_site.corpus.add(specimen(blame=Blame(f"project{number}")), origin)
    tab.goto(new_site.write())
    expect(rows(tab)).to_have_count(50)
    tab.get_by_role("button", name="Show more (110 left)").click()
    expect(rows(tab).nth(50)).to_be_focused()
    tab.reload()
    expect(rows(tab)).to_have_count(150)
    control(tab, "q").fill("project99")
    expect(rows(tab)).to_have_count(1)


def test_an_empty_corpus_says_so(tab, new_site):
    tab.goto(new_site.write())
    expect(tab.locator("#totals")).to_have_text("No known bug is still there.")
    tab.get_by_role("link", name="What is safe to export?").click()
    expect(tab.locator("#map-status")).to_contain_text("There is no map yet")


# The map


def test_a_known_bug_never_shows_as_safe(tab):
    open_map(tab, opset=10)
    assert verdicts(tab, "scatter_add/float32", "scatter_add/float16") == ["known bug"] * 2
    assert verdicts(tab, "scatter_add/int64", "matmul/float32") == ["bug not ruled out"] * 2
    control(tab, "opset").select_option("17")
    ignored, fixed_only_later = "atan/float32", "cosh/float32"
    assert verdicts(tab, "matmul/float32", "exp/int32", ignored, fixed_only_later) == ["known bug"] * 4
    assert verdicts(tab, "relu_/float32") == ["known bug"]  # which no tally has
    pending, in_combination = "erf/float32", "permute/float32"
    assert set(verdicts(tab, "scatter_add/float32", "exp/int64", pending, in_combination)) == {"bug not ruled out"}
    control(tab, "opset").select_option("")
    assert verdicts(tab, "scatter_add/float32") == ["known bug"]


def test_what_a_bug_does_not_reach_stays_green(tab):
    open_map(tab, opset=17)
    stand_in, not_in_place, tried_and_passed = "clone/float32", "relu/float32", "exp/int8"
    assert set(verdicts(tab, "exp/float32", "tanh/float32", stand_in, not_in_place, tried_and_passed)) == {"passed"}
    control(tab, "opset").select_option("10")
    assert verdicts(tab, "exp/int32", "erf/float32") == ["passed"] * 2


def test_a_bug_marks_the_maps_that_its_owner_is_part_of(tab):
    of_an_exporter, of_a_runtime = "scatter_add/float32", "matmul/float32"
    open_map(tab, "TorchScript exporter → TVM")
    assert verdicts(tab, of_an_exporter, of_a_runtime) == ["known bug", "passed"]
    open_map(tab, "Dynamo exporter → ONNX Runtime")
    assert verdicts(tab, of_an_exporter, of_a_runtime) == ["passed", "bug not ruled out"]
    open_map(tab, "TorchScript exporter → ONNX Runtime (onnxruntime 1.0, torch 2.1)")
    assert verdicts(tab, "cosh/float32", "atan/float32") == ["passed", "bug not ruled out"]


def test_a_findings_further_cases_mark_the_map_and_its_earlier_id_opens_it(tab, new_site):
    ids = fill(new_site.corpus)
    origin = new_site.corpus.begin(1, {}, VERSIONS, ())
    in_a_pass = Blame("onnxruntime-optimizer", site=Pass("Fusion"))
    cases = specimen("tanh", blame=in_a_pass), by_dynamo(specimen("erf", "float16", blame=in_a_pass))
    (finding,) = {new_site.corpus.add(case, origin)[0] for case in cases}
    new_site.corpus.settle_pending(ids["pending"], finding)
    tab.goto(f"{new_site.write()}#id={ids['pending']}")
    expect(tab.locator("dl")).to_contain_text(finding)
    for query in ("erf", ids["pending"]):
        control(tab, "q").fill(query)
        expect(rows(tab)).to_have_attribute("href", re.compile(finding))
    open_map(tab)
    assert verdicts(tab, "tanh/float32") == ["known bug"]
    open_map(tab, "Dynamo exporter → ONNX Runtime")
    assert verdicts(tab, "erf/float16") == ["known bug"]


def test_a_bug_that_is_left_off_the_page_or_damaged_still_marks_the_map(tab, new_site):
    ids = fill(new_site.corpus)
    with new_site.corpus.writing():
        new_site.corpus.file.execute("update specimens set specimen = '{' where id = ?", ids["ignored"])
    tab.goto(new_site.write([new_site.corpus.finding(ids["exp"])]))
    expect(rows(tab)).to_have_count(1)
    expect(tab.locator("#totals")).to_contain_text("The corpus has 7 more findings, which this page does not list")
    open_map(tab)
    assert verdicts(tab, "scatter_add/float32", "atan/float32") == ["known bug", "bug not ruled out"]
    cell(tab, "scatter_add", "float32").click()
    expect(tab.locator("#panel")).to_contain_text("1 finding in the corpus is not on this page")
    assert "axis 0 is not valid" not in new_site.file.read_text(encoding="utf-8")


def test_a_cell_leads_to_its_bugs_and_back(tab):
    open_map(tab, opset=10)
    cell(tab, "scatter_add", "float32").click()
    expect(tab.locator("#panel table tr")).to_have_text(["OpsetPassed", "102"])
    tab.locator("#panel").get_by_role("link", name="axis 0 is not valid").click()
    expect(tab.locator("pre")).to_contain_text("torch.scatter_add")
    tab.get_by_role("link", name="Back to the cell").click()
    expect(tab.locator("#panel h2")).to_have_text("scatter_add on float32")


def test_a_refused_cell_has_the_exporters_advice(tab):
    open_map(tab, opset=10)
    assert verdicts(tab, "outer/float32") == ["refused"]
    cell(tab, "outer", "float32").click()
    expect(tab.locator("#panel")).to_contain_text(ADVICE)
    control(tab, "opset").select_option("")
    assert verdicts(tab, "outer/float32") == ["sometimes refused"]


def test_the_maps_filter_takes_an_op_as_people_type_it(tab):
    open_map(tab)
    ops = tab.locator("#map tbody th")
    for typed, found in {
        "MatMul": ["matmul"],
        " exp ": ["exp", "expand"],
        "Max Pool": ["max_pool2d"],
        "torch.nn.MaxPool2d": ["max_pool2d"],
        "F.max_pool2d": ["max_pool2d"],
        "erf, cosh": ["cosh", "erf"],
        "erf cosh": ["cosh", "erf"],
    }.items():
        control(tab, "op").fill(typed)
        assert sorted(ops.all_inner_texts()) == found
    control(tab, "op").fill("matmull")
    expect(tab.locator("#map-status")).to_have_text("No op that was tried here matches “matmull”. Did you mean matmul?")


def test_the_map_is_reached_and_read_by_keyboard(tab):
    for key in ["Tab"] * 5:
        tab.keyboard.press(key)
    expect(focused(tab)).to_have_text("What is safe to export?")
    tab.keyboard.press("Enter")
    expect(tab.locator("#map")).to_be_visible()
    for key in ["Tab"] * 5:
        tab.keyboard.press(key)
    expect(focused(tab)).to_have_accessible_name("atan, float32: passed")
    for key in ("ArrowUp", "ArrowLeft", "ArrowDown", "End"):
        tab.keyboard.press(key)
    expect(focused(tab)).to_have_accessible_name("clone, bool: not tried")
    for key in ("Home", "ArrowRight", "Enter"):
        tab.keyboard.press(key)
    expect(focused(tab)).to_have_text("clone on float64")
    tab.keyboard.press("Escape")
    expect(focused(tab)).to_have_accessible_name("clone, float64: passed")
    tab.keyboard.press("Shift+Tab")
    expect(control(tab, "op")).to_be_focused()


# Links


def everything_shown(tab):
    values = tab.locator("input:visible, select:visible").evaluate_all("all => all.map((one) => one.value)")
    return values, tab.locator("main").inner_text(), tab.title()


def test_every_view_has_a_link_and_back_returns_to_it(tab):
    steps = [
        lambda: control(tab, "impact").select_option("high"),
        lambda: control(tab, "q").press_sequentially("matmul"),
        lambda: rows(tab).first.click(),
        lambda: tab.get_by_role("link", name="What is safe to export?").click(),
        lambda: control(tab, "setup").select_option(label="TorchScript exporter → TVM"),
        lambda: control(tab, "opset").select_option("10"),
        lambda: control(tab, "op").press_sequentially("scat"),
        lambda: cell(tab, "scatter_add", "float32").click(),
    ]

    def settled():
        tab.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        return tab.url, everything_shown(tab)

    visited = [settled()]
    for step in steps:
        step()
        visited.append(settled())
    assert len({str(shown) for _, shown in visited}) == len(visited)
    tab.reload()
    assert settled() == visited[-1]
    tab.goto("about:blank")
    for earlier in reversed(visited):
        tab.go_back()
        assert settled() == earlier


def test_a_link_that_leads_nowhere_says_so(tab, site):
    tab.goto(f"{site.url}#view=old&symptom=gone&id=0123")
    expect(tab.locator("#panel h2")).to_have_text("Nothing on this page has the id “0123”")
    expect(control(tab, "symptom")).to_have_value("gone")
    expect(rows(tab)).to_have_count(0)


# On a phone


def test_at_phone_width_titles_are_readable_and_nothing_sticks_out(tab, site):
    tab.set_viewport_size(PHONE)
    assert min(title.bounding_box()["width"] for title in tab.locator(".title").all()) > 0.85 * PHONE["width"]
    for view in ("view=bugs", "view=refusals", "view=map", f"id={site.ids['hostile']}"):
        tab.goto("about:blank")
        tab.goto(f"{site.url}#{view}")
        widths = tab.locator("html, #panel").evaluate_all("all => all.map((one) => one.scrollWidth)")
        assert max(widths) <= PHONE["width"], view


def test_on_a_phone_the_details_cover_the_list_and_give_the_place_back(tab):
    tab.set_viewport_size(PHONE)
    last = rows(tab).last
    last.scroll_into_view_if_needed()
    place = last.bounding_box()
    last.click()
    expect(tab.locator("#panel h2")).to_be_in_viewport()
    expect(last).to_be_hidden()
    tab.get_by_role("link", name="Close").click()
    expect(last).to_be_focused()
    assert last.bounding_box() == place
