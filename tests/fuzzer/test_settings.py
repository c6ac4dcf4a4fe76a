from pathlib import Path

import pytest

TABLE = """\
[tool.fuzz]  # café
opset = [17]
backend = "onnxruntime"
op = ["abs"]
dtype = ["float32"]
max_nodes = 1
cases = 3
workers = 1
corpus = "mine.db"
"""


@pytest.mark.parametrize(
    "saved",
    [TABLE.encode(), TABLE.encode("utf-8-sig"), TABLE.replace("\n", "\r\n").encode("cp1252"), TABLE.encode("utf-16")],
    ids=["plain", "byte-order mark", "CRLF", "UTF-16"],
)
def test_settings_are_defaults_however_the_file_was_saved(fuzz, saved):
    Path("pyproject.toml").write_bytes(saved)
    assert [fuzz(f"run --json {flag}").json["cases"] for flag in ("", "--cases 2")] == [3, 2]
    assert (fuzz("list").status, Path("mine.db").exists()) == (0, True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[tool.fuzz]\nopsets = [17]", "no setting 'opsets': did you mean 'opset'?"),
        ("[tool.fuzz]\ntime = [1]", "time in [tool.fuzz] must be"),
        ("[tool.fuzz]\ncases = 'many'", "--cases"),
        ("[tool.fuzz]\ntime = 10m", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(fuzz, text, words):
    Path("pyproject.toml").write_text(text)
    ran = fuzz("run")
    assert (ran.status, words in ran.err) == (2, True)


def test_a_flag_beats_a_setting_that_does_not_go_with_it(fuzz):
    Path("pyproject.toml").write_text(f'{TABLE}fail-on = "any"\nknown = "missing.txt"\n')
    assert fuzz("run --fail-on never").status == 0
    assert "--workers" not in fuzz("run --fail-on never --cluster nonsense://").err
    assert "does not go with" in fuzz("run --fail-on never --cluster nonsense:// --workers 1").err


def test_a_tilde_is_the_home_folder(fuzz, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    Path("pyproject.toml").write_text('[tool.fuzz]\ncorpus = "~/mine.db"')
    assert str(tmp_path / "home" / "mine.db") in fuzz("list").err
