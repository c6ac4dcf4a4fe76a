"""Types of nodes that several checks treat alike."""

# They only move or select elements.
MOVES = frozenset(
    """Compress Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity MaxPool Pad Relu Reshape
    Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze""".split()  # noqa: SIM905
)
