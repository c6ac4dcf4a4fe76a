import shutil

import pytest

from tests.release.released import FORMAT1


@pytest.fixture
def old(fuzz, tmp_path):
    """A copy of the released corpus in the current folder, with the plugins and models that it names."""
    for file in (*FORMAT1.glob("*.py"), *FORMAT1.glob("breaks.*")):
        shutil.copy(file, tmp_path)
    return shutil.copy(FORMAT1 / "corpus.db", tmp_path / "fuzz-corpus.db")
