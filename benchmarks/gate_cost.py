"""Holds the default `fuzz check` of a pretrained model against one plain export and run: CPU time and peak memory.

Needs `pip install transformers`, and downloads 90 MB from Hugging Face.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

MODEL = """\
import transformers

name = "sentence-transformers/all-MiniLM-L6-v2"
model = transformers.AutoModel.from_pretrained(name)
texts = ["A short one.", "A sentence that is somewhat longer."]
inputs = dict(transformers.AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt"))
dynamic_shapes = {key: {0: "batch", 1: "length"} for key in inputs}
"""
PLAIN = """\
import onnxruntime
import torch
from model import dynamic_shapes, inputs, model

torch.onnx.export(model, (), "model.onnx", kwargs=inputs, dynamic_shapes=dynamic_shapes)
session = onnxruntime.InferenceSession("model.onnx")
session.run(None, {one.name: inputs[one.name].numpy() for one in session.get_inputs()})
"""


def measured(folder, *arguments):
    """Its output, the CPU seconds of all its processes, and the megabytes of the largest. Linux only."""
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    seconds, megabytes = {}, 0.0
    with tempfile.TemporaryFile("w+") as output:
        root = psutil.Popen([sys.executable, *arguments], cwd=folder, env=environment, stdout=output)
        while root.poll() is None:  # sampled, since workers are no children of the process that is waited for
            with suppress(psutil.Error, OSError, IndexError):
                for process in (root, *root.children(recursive=True)):
                    seconds[process.pid] = sum(process.cpu_times()[:2])
                    peak = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
                    megabytes = max(megabytes, int(peak) / 1024)
            time.sleep(0.05)
        if root.returncode > ("check" in arguments):  # which exits 1 on a bug
            raise subprocess.CalledProcessError(root.returncode, arguments)
        output.seek(0)
        return output.read(), sum(seconds.values()), megabytes


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.py").write_text(MODEL)
        Path(folder, "plain.py").write_text(PLAIN)
        subprocess.run([sys.executable, "model.py"], cwd=folder, check=True)  # the download is not measured
        _, plain_seconds, plain_megabytes = measured(folder, "plain.py")
        output, seconds, megabytes = measured(folder, "-m", "fuzzer", "check", "model.py", "--json")
    rows = json.loads(output)
    print(f"{rows[0]['inputs_judged']} inputs judged: {[(row['verdict'], row['ops']) for row in rows]}")
    print(f"CPU time: {seconds / plain_seconds:.1f} times ({seconds:.0f} s against {plain_seconds:.0f} s)")
    print(f"peak memory: {megabytes / plain_megabytes:.2f} times ({megabytes:.0f} MB against {plain_megabytes:.0f} MB)")


if __name__ == "__main__":
    main()
