from textwrap import dedent

from oracles.remote import in_worker


def test_torch_sees_no_gpu_in_a_worker(worker_with, tmp_path):
    """Or an export would start CUDA. The plugin makes torch's own count say that there is one."""
    plugin = tmp_path / "one_gpu.py"
    source = """
        import torch

        torch._C._cuda_getDeviceCount = lambda: 1
    """
    plugin.write_text(dedent(source))
    assert worker_with(str(plugin)).call(in_worker("torch.cuda").is_available) is False
