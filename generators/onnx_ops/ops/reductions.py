"""Reductions, normalizations, losses and products of matrices."""

from generators.catalogue import OMIT
from generators.grow.draw import require
from generators.onnx_ops.catalogue import node
from generators.onnx_ops.draw import WITH_AXES, NodeDraw, Operands
from generators.program.dtypes import FLOATS

_EQUATIONS = """ij,jk->ik ij,kj->ik bij,bjk->bik ij->ji ii->i ii ij->i i,i i,j->ij ij,ij->i ij,j ...ij,...jk->...ik
    ...i,...i->... ijk->kji ij,jk,kl->il bii->b ...ii->...i ij,ji-> ba,ac bhqd,bhkd->bhqk iJ,Jk ij,k->ik""".split()  # noqa: SIM905


@node(
    "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp"
)
def reduction(draw: NodeDraw) -> Operands:
    """The spec does not say how a root, a mean or a logarithm of integers is rounded."""
    name, allowed = draw.schema.name, draw.schema.inputs[0].dtypes
    rounds = name in ("ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp")
    dtypes = [dtype for dtype in allowed if dtype in FLOATS or not rounds]
    x = draw.of(dtypes, contents="positive" if name == "ReduceLogSum" else "")
    return Operands(x, axes=draw.dims(x) if x.rank and draw.chance(0.7) else OMIT)


@node("ArgMax ArgMin Hardmax")
def position_of_the_best(draw: NodeDraw) -> Operands:
    x = draw.data([2, 2, 3, 4] if draw.schema.name == "Hardmax" else WITH_AXES)
    require(all(x.shape))
    return Operands(x)


@node("Softmax LogSoftmax")
def softmax(draw: NodeDraw) -> Operands:
    return Operands(draw.data([2, 2, 3, 4]))


@node("CumSum CumProd")
def cumulative(draw: NodeDraw) -> Operands:
    x = draw.data(WITH_AXES, contents="ties" if draw.schema.name == "CumProd" else "")
    return Operands(x, axis=draw.dim(x))


@node("TopK")
def top_k(draw: NodeDraw) -> Operands:
    x = draw.data(WITH_AXES)
    axis = draw.dim(x)
    return Operands(x, K=(draw.integer(1, x.shape[axis]),), axis=axis, sorted=OMIT)


@node("Unique")
def unique(draw: NodeDraw) -> Operands:
    return Operands(draw.data(WITH_AXES, contents="fractions"))


@node("MatMul")
def matmul(draw: NodeDraw) -> Operands:
    x = draw.data(WITH_AXES)
    inner = x.shape[-1]
    shape = draw.choice(
        [(inner, draw.length()), (*draw.broadcastable(x.shape[:-2]), inner, 2), (inner,), (2, 1, 1, inner, 3)]
    )
    return Operands(x, draw.beside(x, shape))


@node("Gemm")
def gemm(draw: NodeDraw) -> Operands:
    x, (flips_a, flips_b), columns = draw.data([2]), draw.integers(2, 0, 1), draw.length()
    rows, inner = x.shape[::-1] if flips_a else x.shape
    weight = draw.beside(x, (columns, inner) if flips_b else (inner, columns))
    shapes = [(rows, columns)] + ([] if draw.has("broadcast") else [(columns,), (1, columns), (rows, 1), (1,), ()])
    bias = draw.beside(x, draw.choice(shapes)) if draw.schema.requires("C") or draw.chance(0.6) else OMIT
    alpha, beta = (draw.optional([2.0, -1.0, 0.0, *([0.5] if x.dtype in FLOATS else [])]) for _ in range(2))
    return Operands(x, weight, C=bias, transA=flips_a or OMIT, transB=flips_b or OMIT, alpha=alpha, beta=beta)


@node("GroupedMatMul")
def grouped_matmul(draw: NodeDraw) -> Operands:
    x, (groups, columns, picks) = draw.data([2]), draw.integers(3, 1, 3)
    weights, chosen = draw.beside(x, (groups, x.shape[1], columns)), draw.positions(groups, (x.shape[0], picks))
    return Operands(x, weights, chosen, bias=draw.maybe_beside(x, (groups, columns)), transB=OMIT)


@node("Einsum")
def einsum(draw: NodeDraw) -> Operands:
    equation, batch = draw.choice(_EQUATIONS), draw.integers(draw.integer(0, 2), 1, 2)
    lengths = {letter: draw.integer(1, 3) for letter in dict.fromkeys(equation) if letter.isalpha()}
    terms = equation.partition("->")[0].split(",")
    first, *others = ((*batch * ("..." in term), *(lengths[one] for one in term.strip("."))) for term in terms)
    x = draw.data(shape=first)
    return Operands(x, *(draw.beside(x, shape) for shape in others), equation=equation)


@node("Det")
def determinant(draw: NodeDraw) -> Operands:
    size = draw.integer(1, 3)
    return Operands(draw.data(shape=(*draw.integers(draw.integer(0, 2), 1, 2), size, size), contents="ordinary"))


@node("BatchNormalization")
def batch_normalization(draw: NodeDraw) -> Operands:
    x = draw.data([2, 3, 4, 4, 5])
    scale, bias, mean = (draw.beside(x, x.shape[1:2], "ordinary") for _ in range(3))
    return Operands(x, scale, bias, mean, draw.beside(x, x.shape[1:2], "positive"), is_test=1, outputs=1)


@node("InstanceNormalization GroupNormalization")
def channel_normalization(draw: NodeDraw) -> Operands:
    x = draw.picture()
    groups = draw.choice([count for count in (1, 2, 3, 4) if x.shape[1] % count == 0])
    return Operands(x, draw.beside(x, x.shape[1:2]), draw.beside(x, x.shape[1:2]), num_groups=groups)


@node("LayerNormalization RMSNormalization")
def layer_normalization(draw: NodeDraw) -> Operands:
    x = draw.data(WITH_AXES)
    require(all(x.shape))
    axis = draw.dim(x)
    shape = draw.near(x.shape[axis:], x.shape[-1:], (1,), x.shape, probability=0.3)
    return Operands(x, draw.beside(x, shape), B=draw.maybe_beside(x, shape) if draw.has("B") else OMIT, axis=axis)


@node("LpNormalization")
def lp_normalization(draw: NodeDraw) -> Operands:
    return Operands(draw.data(WITH_AXES, contents="ordinary"), p=draw.optional([1, 2]))


@node("MeanVarianceNormalization")
def mean_variance_normalization(draw: NodeDraw) -> Operands:
    x = draw.data([4], draw.integers(4, 2, 3), "ordinary")
    return Operands(x, axes=draw.optional([(2, 3), (1,), (0, 1, 2, 3), (1, 3), (0, 2)], 0.6))


@node("LRN")
def local_response_normalization(draw: NodeDraw) -> Operands:
    return Operands(draw.picture(draw.choice([2, 2, 2, 1])), size=draw.choice([3, 3, 1, 5, 2, 4]))


@node("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(draw: NodeDraw) -> Operands:
    x = draw.data([2, 2, 3, 4])
    require(all(x.shape))
    classes = x.shape[1]
    targets = draw.positions(classes, (x.shape[0], *x.shape[2:]), draw.choice(["int64", "int64", "int32"]))
    weights = {draw.schema.inputs[2].name: draw.maybe_beside(x, (classes,), "positive")}
    reduced, ignored = draw.optional(["none", "sum", "mean"], 0.7), draw.optional([0, classes - 1, -100])
    return Operands(x, targets, **weights, reduction=reduced, ignore_index=ignored)


@node("DFT")
def fourier_transform(draw: NodeDraw) -> Operands:
    parts = draw.integer(1, 2)
    x = draw.data(shape=(draw.integer(1, 2), *draw.integers(draw.integer(1, 2), 1, 6), parts), contents="ordinary")
    axis, inverse = draw.from_either_end(draw.integer(1, x.rank - 2), x.rank), draw.optional([1])
    onesided = draw.optional([1]) if parts == 1 and inverse is OMIT else OMIT
    return Operands(x, dft_length=draw.optional(range(1, 9)), axis=axis, inverse=inverse, onesided=onesided)


@node("STFT")
def short_time_fourier_transform(draw: NodeDraw) -> Operands:
    parts, length = draw.choice([1, 1, 2]), draw.integer(2, 6)
    x = draw.data(shape=(draw.integer(1, 2), draw.integer(6, 12), parts), contents="ordinary")
    window = draw.maybe_beside(x, (length,), "fractions")
    frame = length if window is OMIT else draw.optional([length])
    return Operands(
        x,
        frame_step=draw.integer(1, 4),
        window=window,
        frame_length=frame,
        onesided=int(parts == 1 and draw.chance(0.5)),
    )


@node("TfIdfVectorizer")
def count_ngrams(draw: NodeDraw) -> Operands:
    tokens = draw.positions(4, draw.choice([(6,), (2, 5)]), draw.choice(["int64", "int32"]))
    pool = {
        "pool_int64s": (0, 1, 2, 0, 1, 2, 3),
        "ngram_counts": (0, 3),
        "ngram_indexes": tuple(draw.shuffled(range(5))),
    }
    shortest, skips = draw.integer(1, 2), draw.integer(0, 2)
    lengths = {"min_gram_length": shortest, "max_gram_length": draw.integer(shortest, 2), "max_skip_count": skips}
    return Operands(tokens, **pool, **lengths, mode=draw.choice(["TF", "IDF", "TFIDF"]))
