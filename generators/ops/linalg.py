"""Matrix products."""

from generators.catalogue import Args, op
from generators.draw import Draw, Value


@op("torch.matmul @")
def matmul(draw: Draw) -> Args:
    x = draw.tensor([2, 2, 1, 3, 4])
    batch = draw.broadcastable(x.shape[:-2]) if x.rank > 2 else draw.shape([0, 0, 0, 1])
    vector = draw.chance(0.25)
    if draw.chance(0.3):
        inner = x.shape[-2 if x.rank > 1 else 0]
        return Args(draw.like(x, (inner,) if vector else (*batch, draw.length(), inner)), x)
    return Args(x, draw.like(x, x.shape[-1:] if vector else (*batch, x.shape[-1], draw.length())))


def _factors(draw: Draw, rank: int) -> tuple[Value, Value]:
    x = draw.tensor([rank])
    return x, draw.like(x, (*x.shape[:-2], x.shape[-1], draw.length()))


def _added(draw: Draw, x: Value, y: Value, shape: tuple[int, ...]) -> Args:
    scales = {"beta": draw.optional([2, 0, 0.5, 1]), "alpha": draw.optional([2, 0, 0.5, 1])}
    return Args(draw.like(x, draw.broadcastable(shape)), x, y, **scales)


@op("torch.mm")
def mm(draw: Draw) -> Args:
    return Args(*_factors(draw, 2))


@op("torch.bmm")
def bmm(draw: Draw) -> Args:
    return Args(*_factors(draw, 3))


@op("torch.addmm")
def addmm(draw: Draw) -> Args:
    x, y = _factors(draw, 2)
    return _added(draw, x, y, (x.shape[0], y.shape[1]))


@op("torch.baddbmm")
def baddbmm(draw: Draw) -> Args:
    x, y = _factors(draw, 3)
    return _added(draw, x, y, (*x.shape[:2], y.shape[2]))


@op("torch.mv")
def mv(draw: Draw) -> Args:
    x = draw.tensor([2])
    return Args(x, draw.like(x, x.shape[1:]))


@op("torch.addmv")
def addmv(draw: Draw) -> Args:
    x, y = mv(draw).args
    return _added(draw, x, y, x.shape[:1])


@op("torch.dot", "torch.outer")
def of_vectors(draw: Draw) -> Args:
    x = draw.tensor([1])
    return Args(x, draw.like(x, x.shape))


@op("F.linear")
def linear(draw: Draw) -> Args:
    x = draw.tensor([2, 2, 1, 3, 4])
    features = draw.length()
    return Args(
        x, draw.weight(x, (features, x.shape[-1])), bias=draw.optional(lambda: draw.weight(x, (features,)), 0.6)
    )
