import pytest

from oracles.exporters import op_coverage


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_the_catalogue_reaches_nine_in_ten_registered_ops(exporter: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(op_coverage, "_PATIENCE", 1)  # fewer samples can only lower the share
    reach = op_coverage.reach(exporter)
    assert len(reach.reached) > 200
    assert reach.share >= 0.9, reach.missing
    assert reach.excluded["rand"] == "random"
