"""How likely an op is to fail or be refused at a dtype and an opset, learned from what was tried."""

from collections import defaultdict
from collections.abc import Sequence

from corpus.findings import Outcome

_PRIOR = 0.15


class FailureRates:
    """The whole table would stay almost empty, so this keeps its sides: most causes need two of the three at most."""

    def __init__(self) -> None:
        self._tried: dict[tuple[object, object], float] = defaultdict(float)
        self._failed: dict[tuple[object, object], float] = defaultdict(float)
        self._run: set[str] = set()

    def has_run(self, op: str) -> bool:
        return op in self._run

    def has_passed(self, op: str) -> bool:
        return self._tried.get((op, None), 0.0) - self._failed.get((op, None), 0.0) >= 1

    def risk(self, op: str, dtype: str, opset: int) -> float:
        by_dtype, by_opset, of_any_op, anywhere = map(self._rate, _sides(op, dtype, opset))
        # A failure at one dtype says little about the opset, so the others count only when they are nearly certain.
        return max(by_dtype, by_opset**2, of_any_op**3, anywhere**2)

    def tries(self, op: str, dtype: str) -> float:
        return self._tried.get((op, dtype), 0.0)

    def learn(self, op: str, dtype: str, opset: int, outcome: Outcome, times: int = 1) -> None:
        if outcome == Outcome.BARREN:  # PyTorch accepted no call, which has nothing to do with the opset
            self._tried[op, dtype] += 4 * times
            self._failed[op, dtype] += 4 * times
        else:
            self._count(op, dtype, opset, failed=times if outcome.is_failure else 0, tried=times)

    def _count(self, op: str, dtype: str, opset: int, failed: float, tried: float) -> None:
        self._run.add(op)
        for side in _sides(op, dtype, opset):
            self._tried[side] += tried
            self._failed[side] += failed

    def share_a_failure(self, calls: Sequence[tuple[str, str]], opset: int) -> None:
        """One of these ops failed. Each takes a part in proportion to how suspect it already is."""
        rates = [self.risk(op, dtype, opset) for op, dtype in calls]
        for (op, dtype), risk in zip(calls, rates, strict=True):
            self._count(op, dtype, opset, failed=risk / sum(rates), tried=risk / sum(rates))

    def _rate(self, side: tuple[object, object]) -> float:
        return (self._failed.get(side, 0.0) + _PRIOR) / (self._tried.get(side, 0.0) + 1)


def _sides(op: str, dtype: str, opset: int) -> tuple[tuple[object, object], ...]:
    return (op, dtype), (op, opset), (dtype, opset), (op, None)
