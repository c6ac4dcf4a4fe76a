import re
from pathlib import Path

import pytest
import typer.main

from fuzzer import api
from fuzzer.cli.app import app
from oracles.blame.decide import blame
from oracles.cases import Case, Script, Step

ROOT = Path(__file__).parent.parent
COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_flag_is_documented(name):
    shared, *sections = (ROOT / "docs/cli.md").read_text().split("\n## ")
    (own,) = [section for section in sections if section.startswith(f"`fuzz {name}`")]
    for parameter in COMMANDS[name].params:
        flags = [flag for flag in (*parameter.opts, *parameter.secondary_opts) if flag.startswith("--")]
        assert not flags or any(re.search(rf"{flag}\b", shared + own) for flag in flags), flags
    assert "Example: fuzz" in COMMANDS[name].help or "&& fuzz" in COMMANDS[name].help


def test_the_public_api_is_listed():
    page = (ROOT / "docs/extending.md").read_text()
    assert [name for name in api.__all__ if f"`{name}" not in page] == []


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def test_those_of_the_twenty_bugs_that_are_not_fixed_are_blamed_as_described(worker, tmp_path):
    entry = r"^`--exporter (\w+) --opset (\d+)(?: --transform (\S+))?`, blamed on `(.*?)`.*?```python\n(.*?)```"
    bugs = re.findall(entry, (ROOT / "docs/bugs.md").read_text(), re.DOTALL | re.MULTILINE)
    assert len(bugs) == 20
    for number, (exporter, opset, transform, project, source) in enumerate(bugs):
        (script := tmp_path / f"bug{number}.py").write_text(source)
        case = Case(Script(str(script)), exporter, int(opset), (Step.parse(transform),) if transform else ())
        judgement = worker.judge(case, ("onnxruntime",))
        assert not judgement.rejected, source
        assert {blame(worker, case, failure).project for failure in judgement.bugs} <= {project}, source
