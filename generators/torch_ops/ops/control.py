"""Control flow."""

from generators.catalogue import Args, op
from generators.grow.draw import Draw
from generators.program.render import BRANCHES


@op("torch.cond")
def cond(draw: Draw) -> Args:
    """A predicate and two operands. The branches are keywords, so that a shrinker can drop them."""
    x = draw.tensor()
    if draw.chance(0.3):
        predicate = draw.call("gt", draw.call("sum", x), 0)
    else:
        predicate = draw.new(draw.choice([(), (), (1,)]), "bool")
    branches = {key: draw.optional(BRANCHES, 0.85) for key in ("true_fn", "false_fn")}
    return Args(predicate, x, draw.new(x.shape, x.dtype), **branches)
