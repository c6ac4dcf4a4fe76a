"""Other ways to compute an ATen op. `export.py` gets the text of those that it uses, so they need only torch.

A rewrite is given a node of the captured graph. It returns a function to call in the place of the node's op, or None
where it has nothing to offer. None of them knows any op: what an op computes, they learn from PyTorch.
"""

from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map_only

Replacement = Callable[..., Any] | None


def rewriting(*steps: tuple[Any, Any]) -> Any:
    """While active, the exporter takes these steps before it translates. Each is an op and its rewrite."""
    decompose = torch.export.ExportedProgram.run_decompositions

    def decompose_and_rewrite(program: Any, table: Any) -> Any:
        for op, rewrite in steps:
            if op not in table:  # it may come out of other ops
                program = decompose(program, table)
            for module in program.graph_module.modules():
                for node in module.graph.nodes:
                    if node.target == op and (replacement := rewrite(node)):
                        node.target = as_target(replacement)
                module.recompile()
            program.state_dict.update(program.graph_module.named_buffers())
        return decompose(program, table)

    return mock.patch.object(torch.export.ExportedProgram, "run_decompositions", decompose_and_rewrite)


def as_target(function: Callable[..., Any]) -> Callable[..., Any]:
    """torch.fx looks a target up by its name, and for a lambda reads the source file."""

    def replacement(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return replacement


# PyTorch's own definitions


def decomposed(node: Node) -> Replacement:
    """PyTorch's own definition of the op in simpler ones."""
    function: Replacement = torch._decomp.decomposition_table.get(node.target)
    return function or kernel(node.target, torch.DispatchKey.CompositeImplicitAutograd)


def decomposed_twice(node: Node) -> Replacement:
    """PyTorch's own definition of the op, and of those ops in it that it defines without its primitives."""
    if (function := decomposed(node)) is None:
        return None

    class Decomposing(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            inner = torch._decomp.decomposition_table.get(op)
            is_plain = inner and inner.__module__ == "torch._decomp.decompositions" and not op.is_view
            result = inner(*args, **kwargs or {}) if is_plain else NotImplemented
            return op(*args, **kwargs or {}) if result is NotImplemented else result

    def call(*args: Any, **kwargs: Any) -> Any:
        with Decomposing():
            return function(*args, **kwargs)

    return call


def through_its_kernel(node: Node) -> Replacement:
    """The ops that the op's own kernel calls."""
    return kernel(node.target, torch.DispatchKey.CompositeExplicitAutograd)


def kernel(op: Any, key: Any) -> Replacement:
    def call(*args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():  # or the op itself would be recorded again
            return op._op_dk(key, *args, **kwargs)

    return call if op.has_kernel_for_dispatch_key(key) else None


def decomposed_as_in_compile(node: Node) -> Replacement:
    """The op in simpler ones, as torch.compile has it."""
    from torch._inductor.decomposition import decompositions

    function: Replacement = decompositions.get(node.target)
    return None if function is torch._decomp.decomposition_table.get(node.target) else function


# The same op with other operands


def in_dtype(old: torch.dtype, new: torch.dtype) -> Callable[[Node], Replacement]:
    """The op with its operands cast to another dtype, and its results cast back."""

    def rewrite(node: Node) -> Replacement:
        op, results = node.target, node.meta["val"]

        def call(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = tree_map_only(torch.Tensor, lambda x: x.to(new) if x.dtype == old else x, (args, kwargs))
            pairs = zip(tree_leaves(op(*args, **kwargs)), tree_leaves(results), strict=True)
            outputs = [output.to(result.dtype) for output, result in pairs]
            return outputs[0] if torch.is_tensor(results) else outputs

        return call if any(x.dtype == old for x in operands(node)) else None

    return rewrite


def with_promoted_operands(node: Node) -> Replacement:
    """The op with all its operands in the dtype of its result, numbers too."""
    op, dtype = node.target, getattr(node.meta["val"], "dtype", None)
    numbers = {
        position: given
        for position, (given, formal) in enumerate(zip(node.args, op._schema.arguments, strict=False))
        if isinstance(given, int | float) and isinstance(formal.type, torch.TensorType)
    }
    picks = any(formal.name.startswith(("ind", "mask", "cond")) for formal in op._schema.arguments)
    if dtype is None or picks or (not numbers and all(x.dtype == dtype for x in operands(node))):
        return None
    for position, number in numbers.items():
        node.update_arg(position, constant(node, torch.tensor(number, dtype=dtype)))
    return lambda *args, **kwargs: op(*tree_map_only(torch.Tensor, lambda x: x.to(dtype), args), **kwargs)


def with_plain_axes(node: Node) -> Replacement:
    """The op with its axes counted from the front, and listed where it was to take all of them."""
    op, rank = node.target, max((x.ndim for x in operands(node)[:1]), default=0)
    formals = {formal.name: formal for formal in op._schema.arguments}
    given = dict(zip(formals, node.args, strict=False)) | node.kwargs
    plain: dict[str, Any] = {}
    for name in formals.keys() & {"dim", "dims", "dim0", "dim1", "dim2"} if rank else ():
        axes = given.get(name, formals[name].default_value)
        if "List" in str(formals[name].type):
            plain[name] = [axis % rank for axis in axes or range(rank)]
        elif isinstance(axes, int):
            plain[name] = axes % max(rank, getattr(node.meta["val"], "ndim", 0))
    if all(given.get(name) == axes for name, axes in plain.items()):
        return None
    return lambda *args, **kwargs: op(**dict(zip(formals, args, strict=False)) | kwargs | plain)


def as_sum_over_count(node: Node) -> Replacement:
    """An op that is asked for a mean, as its sum over its sum of ones."""
    if "mean" not in (*node.args, *node.kwargs.values()):
        return None
    op = node.target

    def call(*args: Any, **kwargs: Any) -> Any:
        given = tree_map_only(str, lambda word: "sum" if word == "mean" else word, (args, kwargs))
        ones = tree_map_only(torch.Tensor, lambda x: torch.ones_like(x) if x.is_floating_point() else x, given)
        return op(*given[0], **given[1]) / op(*ones[0], **ones[1])

    return call


# What PyTorch's kernel does, as a table


def precomputed(node: Node) -> Replacement:
    """The result of an op that reads no element of any tensor, as a constant."""
    shapes = [getattr(source.meta.get("val"), "shape", ()) for source in node.all_input_nodes]
    if not all(all(isinstance(size, int) for size in shape) and 0 in shape for shape in shapes):
        return None
    if torch.Tag.nondeterministic_seeded in node.target.tags or not torch.is_tensor(node.meta["val"]):
        return None
    fakes = tree_map_only(Node, lambda source: source.meta["val"], (node.args, node.kwargs))
    args, kwargs = tree_map_only(torch.Tensor, lambda x: torch.empty(x.shape, dtype=x.dtype), fakes)
    node.args, node.kwargs = (constant(node, node.target(*args, **kwargs)),), {}
    return lambda result: result.clone()


def as_gather(node: Node) -> Replacement:
    """An op that only moves elements, as a lookup: PyTorch's kernel is run on their positions. For fixed sizes."""
    if (run := on_real_values(node)) is None:
        return None
    shape = operands(node)[0].shape
    if not all(isinstance(size, int) and size for size in shape):
        return None
    positions = torch.arange(shape.numel()).view(shape)
    sources = run(positions.double()).long().clamp(0, shape.numel() - 1)

    def call(x: Any, sources: Any) -> Any:
        return x.flatten()[sources]

    if torch.equal(sources, positions) or not agree(run, lambda x: call(x, sources), positions.double()):
        return None
    node.args, node.kwargs = (node.args[0], constant(node, sources)), {}
    return call


def as_matrices(node: Node) -> Replacement:
    """An op that is linear along each axis, as a matrix product for each: PyTorch's kernel is run on unit vectors.

    A dynamic axis must be one that the op leaves alone, or takes the mean of.
    """
    if (run := on_real_values(node)) is None or not node.meta["val"].is_floating_point():
        return None
    shape, dtype = operands(node)[0].shape, torch.promote_types(node.meta["val"].dtype, torch.float32)
    ones = torch.ones(at_the_example(shape), dtype=dtype)
    gains = run(ones)
    if gains.ndim != ones.ndim or not gains.any() or not agree(run, lambda x: -2 * run(x / -2), ones):
        return None
    peak = torch.unravel_index(gains.abs().argmax(), gains.shape)
    gain, means, matrices = gains[peak].item(), [], {}
    for axis, size in enumerate(ones.shape):
        line = (*peak[:axis], slice(None), *peak[axis + 1 :])
        units = (torch.zeros_like(ones).index_fill(axis, position, 1) for position in torch.arange(size))
        matrix = torch.stack([run(unit)[line] / gain for unit in units])
        if matrix.shape == (size, size) and torch.allclose(matrix, torch.eye(size, dtype=dtype)):
            continue
        if matrix.shape == (size, 1) and torch.allclose(matrix, torch.full_like(matrix, 1 / size)):
            means.append(axis)
        else:
            matrices[axis] = matrix

    def call(x: Any, *tables: Any) -> Any:
        for axis, table in zip(matrices, tables, strict=True):
            x = (x.movedim(axis, -1) @ table.to(x.dtype)).movedim(-1, axis)
        return (x.mean(means, keepdim=True) if means else x) * gain

    fits = (means or matrices) and all(isinstance(shape[axis], int) for axis in matrices)
    if not fits or not agree(run, lambda x: call(x, *matrices.values()), ones):
        return None
    node.args, node.kwargs = (node.args[0], *(constant(node, matrix) for matrix in matrices.values())), {}
    return call


def interpolated(node: Node) -> Replacement:
    """A function of each float32, as straight lines between PyTorch's values.

    Points are added until the lines are within 2e-6 of the function wherever they are probed, relative to its value.
    """
    is_unary = torch.Tag.pointwise in node.target.tags and len(node.all_input_nodes) == 1
    if not is_unary or on_real_values(node) is None or node.meta["val"].dtype != torch.float32:
        return None
    op, args, kwargs = node.target, node.args[1:], node.kwargs

    def points(ranks: Any) -> tuple[Any, Any]:
        """The floats of these ranks among all floats, and the function's values there."""
        x = ranks.abs().int().view(torch.float32) * ranks.sign()
        return x, op(x.double(), *args, **kwargs).float()

    def line(x: Any, x0: Any, y0: Any, x1: Any, y1: Any) -> Any:
        return torch.where((x == x0) | (y0 == y1), y0, y0 + (x - x0) / (x1 - x0) * (y1 - y0))

    ranks, wrong = torch.arange(-255, 256) << 23, torch.tensor(True)  # zero, the powers of two and the infinities
    while wrong.any():
        if len(ranks) > 1 << 17:
            return None
        probes = ranks[:-1] + ranks.diff() * torch.tensor([[1], [2], [3]]) // 4
        (xs, ys), (x, y) = points(ranks), points(probes)
        wrong = ~torch.isclose(line(x, xs[:-1], ys[:-1], xs[1:], ys[1:]), y, 2e-6, 1e-12, equal_nan=True).all(0)
        ranks = torch.cat([ranks, probes[1][wrong]]).unique()

    def call(x: Any, xs: Any, ys: Any) -> Any:
        at, last = torch.zeros_like(x, dtype=torch.int64), len(ranks) - 1
        for bit in reversed(range(last.bit_length())):  # a binary search
            further = (at + (1 << bit)).clamp(max=last)
            at = torch.where(xs[further] <= x, further, at)
        after = (at + 1).clamp(max=last)
        return torch.where(x.isnan(), x, line(x, xs[at], ys[at], xs[after], ys[after]))

    node.args, node.kwargs = (node.args[0], constant(node, xs), constant(node, ys)), {}
    return call


def on_real_values(node: Node) -> Callable[[Any], Any] | None:
    """An op from one tensor to another of its dtype, as a function of values for that tensor."""
    given, result = operands(node), node.meta["val"]
    if len(given) != 1 or not isinstance(node.args[0], Node) or getattr(result, "dtype", None) != given[0].dtype:
        return None
    op, (shape, strides) = node.target, at_the_example((given[0].shape, given[0].stride()))
    args, kwargs = at_the_example(tree_map_only(Node, lambda size: size.meta["val"], (node.args[1:], node.kwargs)))
    return lambda x: op(torch.empty_strided(shape, strides, dtype=x.dtype).copy_(x), *args, **kwargs)


def agree(one: Callable[[Any], Any], other: Callable[[Any], Any], like: Any) -> bool:
    """On small values, and on huge ones of the other sign."""
    noise = torch.randn(like.shape, dtype=like.dtype, generator=torch.Generator().manual_seed(0))
    results = ((one(noise * scale) / scale, other(noise * scale) / scale) for scale in (1, -1e12))
    return all(a.shape == b.shape and torch.allclose(a, b, rtol=1e-4, atol=1e-4) for a, b in results)


def at_the_example(sizes: Any) -> Any:
    return tree_map_only(torch.SymInt, lambda size: size.node.hint, sizes)


def operands(node: Node) -> list[Any]:
    return [source.meta["val"] for source in node.all_input_nodes if torch.is_tensor(source.meta.get("val"))]


def constant(node: Node, tensor: Any) -> Node:
    """A new constant of the graph, for this node to read."""
    module = node.graph.owning_module
    name = f"{node.name}_constant{len(list(module.buffers()))}"
    module.register_buffer(name, tensor)
    with node.graph.inserting_before(node):
        return node.graph.get_attr(name)
