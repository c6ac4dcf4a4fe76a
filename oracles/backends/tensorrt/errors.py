"""Tell TensorRT's refusals from its failures. The error codes mislead, so this goes by the words."""

import re

# A limit that the message names, whatever kind of error it is filed under.
_LIMIT = re.compile(
    r"not (?:\w+ )?support|n't support|unsupported|only supports?|not implemented|no implementation|no runners"
    # A foreign node is what the parser took and TensorRT's compiler then failed on.
    r"|could not find any (?:implementation(?! for node \{ForeignNode)|supported)|plugin"
    r"|not a constant|is_constant\(|build.time constant|initializer|must have type|requires inputs with type",
    re.IGNORECASE,
)
_SHAPE = re.compile(r"Shape Error|reshape changes volume|rank is -1|-1 != \d|\d != -1|nbDims = -1")
_BROKEN = re.compile(
    r"Internal Error|Skipping tactic .* due to exception|Myelin \("
    # Where ONNX asks for one type, only the parser can have mixed two. It reads uint8 constants as int32.
    r"|must have same input types(?!.*UInt8)"
    # Errors that were never meant for a user: the C++ library's own, and checks that give no reason.
    r"|basic_string::|::_M_range_check|map::at|Failed to add an? \w+ layer"
    r"|CHECK\(.*\) failed\.?\)?$|CHECK_\w\w\(.*\) failed\. LHS"
)
_CUDA = re.compile(r"cuda ?(?:error|runtime|driver)", re.IGNORECASE)
# Polygraphy gives only the number of cudaErrorMemoryAllocation.
_OUT_OF_MEMORY = re.compile(r"out.?of.?memory|insufficient memory|cudaErrorMemoryAllocation|cuda ?error:? 2\b", re.I)


def names_a_limit(message: str) -> bool:
    return bool(_LIMIT.search(message))


def is_cuda_error(message: str) -> bool:
    return bool(_CUDA.search(message))


def is_out_of_memory(message: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(message))


def is_failure(message: str, control_flow: bool = False) -> bool:
    """Whether the parser or the builder broke. In doubt it refused: a false alarm costs more than a missed bug.

    TensorRT wants the shapes in a branch to fit even where it is not taken, and those in a loop to stay the same.
    ONNX asks for neither, so with `control_flow` a shape error may be only that limit.
    """
    broke = not control_flow if _SHAPE.search(message) else bool(_BROKEN.search(message))
    return broke and not names_a_limit(message)
