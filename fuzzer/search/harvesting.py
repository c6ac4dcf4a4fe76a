"""Runs a user's model once, and cuts it into seeds. Runs in a worker."""

from generators.harvest.cutting import Cutter
from generators.harvest.recording import Recording
from generators.harvest.seeds import Harvest
from oracles.cases import Script
from oracles.exporters.base import Request
from oracles.results.installed import ExportWishes
from oracles.stages import Stage, enter
from oracles.subjects.source_lines import users_code
from oracles.subjects.user_model import plain_eager, read_user_model


def harvest(script: Script) -> tuple[Harvest, ExportWishes]:
    user = read_user_model(script)
    model = user.model
    enter(Stage.EAGER)
    recording = Recording(model.module, model.inputs)
    request = Request(model.module, (), opset=0, keywords=model.keywords)  # only for its way of calling the model
    for inputs in model.inputs:  # another set may take another branch
        with (
            users_code(script.script, "in eager PyTorch, the model"),
            user.surroundings(),
            plain_eager(),
            recording.watching(),
        ):
            request.call(model.module, inputs)
    return Cutter().harvest(recording), user.wishes
