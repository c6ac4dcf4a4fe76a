"""The tracer records comparisons for `mul_` and `sub_`, and loses the writes of `relu_` and `neg_`."""

import torch


def replace_in_traces(method, wrong):
    real = getattr(torch.Tensor, method)
    setattr(torch.Tensor, method, lambda *args: (wrong if torch.jit.is_tracing() else real)(*args))


replace_in_traces("mul_", torch.eq)
replace_in_traces("sub_", torch.lt)
replace_in_traces("relu_", torch.relu)
replace_in_traces("neg_", torch.neg)
