"""Edits to the libraries under test: regressions that the gate should catch, and harmless ones that it should pass.

A model wrote them without reading the fuzzer's source, against torch 2.13.0 and onnxscript 0.7.2. Witnesses are
exported with dynamo=True at opset 18, except the TorchScript one (dynamo=False, opset 17).
"""

from dataclasses import dataclass

CORE = "onnxscript/function_libs/torch_lib/ops/core.py"
NN = "onnxscript/function_libs/torch_lib/ops/nn.py"
RULES = "onnxscript/rewriter/rules/common/"


@dataclass(frozen=True)
class Edit:
    name: str
    kind: str  # "translator", "helper", "rule" or "harmless"
    file: str  # from site-packages
    old: str  # occurs exactly once in the file
    new: str
    witness: str = ""  # an expression in x (and torch, F) whose export the edit breaks
    shape: tuple[int, ...] = (2, 3)  # x is torch.randn(shape)
    has_known_findings: bool = False


REGRESSIONS = [
    Edit(
        "log_sigmoid loses a negation",
        "translator",
        NN,
        "op.Log(op.Sigmoid(self))",
        "op.Neg(op.Softplus(self))",
        "F.logsigmoid(x)",
        has_known_findings=True,
    ),
    Edit(
        "baddbmm does not scale when beta is 0",
        "translator",
        CORE,
        "beta == 1",
        "beta in (0, 1)",
        "torch.baddbmm(x, x, x, beta=0)",
        (2, 3, 3),
        has_known_findings=True,
    ),
    Edit(
        "glu ignores dim",
        "translator",
        NN,
        "axis=dim, num_outputs=2",
        "axis=-1, num_outputs=2",
        "F.glu(x, dim=1)",
        (2, 4, 6),
    ),
    Edit(
        "softplus does not divide by beta",
        "translator",
        NN,
        "(self_scaled) / beta",
        "(self_scaled)",
        "F.softplus(x, beta=2.0)",
    ),
    Edit(
        "TorchScript unfold drops the last window",
        "translator",
        "torch/onnx/_internal/torchscript_exporter/symbolic_opset9.py",
        "size, sizedim + 1, step",
        "size, sizedim, step",
        "x.unfold(1, 2, 2)",
        (2, 6),
    ),
    Edit(
        "avg_pool pads in the wrong order",
        "helper",
        NN,
        "padding * expand_size\n",
        "[padding[0]] * 2 + [padding[1]] * 2\n",
        "F.avg_pool2d(x, 3, stride=1, padding=(1, 0))",
        (1, 2, 5, 5),
        has_known_findings=True,
    ),
    Edit(
        "upsampling to a size drops the coordinate mode",
        "helper",
        NN,
        "size,\n        mode=mode,\n        coordinate_transformation_mode=coordinate_transformation_mode,",
        "size,\n        mode=mode,",
        "F.interpolate(x, size=(7, 5), mode='bilinear', align_corners=True)",
        (1, 2, 4, 3),
    ),
    Edit(
        "transposed convolution drops output_padding",
        "helper",
        CORE,
        "output_padding=output_padding,\n            kernel_shape",
        "kernel_shape",
        "F.conv_transpose2d(x, torch.ones(2, 3, 3, 3), stride=2, padding=1, output_padding=1)",
        (1, 2, 4, 4),
    ),
    Edit(
        "two transposes compose in the wrong order",
        "rule",
        RULES + "_basic_rules.py",
        "perm1.as_ints(), perm2.as_ints()",
        "perm2.as_ints(), perm1.as_ints()",
        "x.transpose(0, 1).transpose(1, 2)",
        (2, 3, 4),
    ),
    Edit(
        "reflect padding is fused into Conv",
        "rule",
        RULES + "_fuse_pad_into_conv.py",
        '!= "constant"',
        '== "edge"',
        "F.conv2d(F.pad(x, (1, 1, 1, 1), mode='reflect'), torch.ones(3, 2, 3, 3))",
        (1, 2, 4, 4),
    ),
    Edit(
        "BatchNorm fusion ignores eps",
        "rule",
        RULES + "_fuse_batchnorm.py",
        'get("epsilon"',
        'get("eps"',
        "F.batch_norm(F.conv2d(x, torch.ones(3, 2, 1, 1)), torch.full((3,), 0.5), torch.full((3,), 0.01), eps=1e-3)",
        (1, 2, 4, 4),
    ),
    Edit(
        "Relu and Clip fusion keeps a negative bound",
        "rule",
        RULES + "_fuse_relus_clips.py",
        "np.maximum(0.0, min_clip)",
        "min_clip",
        "F.relu(F.hardtanh(x))",
        (4, 5),
    ),
]

HARMLESS = [
    Edit(
        "logit names its odds",
        "harmless",
        CORE,
        "return op.Log(op.Div(z, op.Sub(one, z)))",
        "odds = op.Div(z, op.Sub(one, z))\n    return op.Log(odds)",
        has_known_findings=True,
    ),
    Edit(
        "max_pool merges two equal branches",
        "harmless",
        NN,
        "== 2:\n        # 2D padding\n        pads = padding * 2\n    elif len(padding) == 3:\n        # 3D",
        "in (2, 3):\n        # 2D or 3D",
    ),
    Edit(
        "Unsqueeze fusion flips its condition",
        "harmless",
        RULES + "_basic_rules.py",
        "[v1, v2] if v1 < v2 else [v2, v1 + 1]",
        "[v2, v1 + 1] if v2 <= v1 else [v1, v2]",
    ),
]
