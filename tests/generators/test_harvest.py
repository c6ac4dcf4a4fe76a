import random
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from generators.catalogue import catalogue
from generators.eager.execution import trace
from generators.grow.recipe import Recipe
from generators.harvest.cutting import Cutter
from generators.harvest.mutation import program_near
from generators.harvest.recording import Recording
from generators.harvest.seeds import seed_from_json, seed_to_json, zoo_seeds
from generators.harvest.sizes import MOST_ELEMENTS, resized
from generators.program.codec import program_from_json, program_to_json
from generators.program.render import render, render_expression
from generators.program.values import to_array

RECIPE = Recipe(8, ("sin", "add"))


class Attention(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.norm = torch.nn.Linear(96, 288), torch.nn.LayerNorm(96)

    def forward(self, x, keep):
        batch, length, width = x.shape
        q, k, v = self.qkv(self.norm(x)).view(batch, length, 3, 6, 16).permute(2, 0, 3, 1, 4).unbind(0)
        y = F.scaled_dot_product_attention(q, k, v, keep[:, None, None, :], 0.0, False)
        return x + y.transpose(1, 2).reshape(batch, length, width)


ATTENTION_INPUTS = torch.randn(2, 50, 96), torch.ones(2, 50, dtype=torch.bool)


def record(model, *inputs):
    recording = Recording(model if isinstance(model, torch.nn.Module) else torch.nn.Module(), inputs)
    with recording.watching():
        model(*inputs)
    return recording


def programs_near(seeds, count, recipe=RECIPE):
    rng = random.Random(0)
    return [program for i in range(count) if (program := program_near(seeds[i % len(seeds)], recipe, rng))]


def test_calls_are_written_as_the_catalogue_writes_them():
    def model(x, mask):
        y = F.dropout(x, 0.5, training=False).to("cpu").view(2, 3, 1).sum(2, False)
        y *= 1 - mask.float()
        y[0] = 5
        return torch.empty_like(y.T), F.layer_norm(x, (3,), None, None, 1e-3)[~mask]

    recording = record(model, torch.randn(2, 3), torch.ones(2, 3) > 0)
    assert list(map(render_expression, recording.seed.calls)) == [
        "t0.view((2, 3, 1))", "t1.sum(dim=2)", "t3.to(torch.float32)", "1 - t4", "torch.mul(t2, t5)", "t6.clone()",
        "t7[0] = 5", "t7.T", "F.layer_norm(t0, (3,), eps=0.001)", "~t3", "t9[t10]",
    ]  # fmt: skip
    assert list(recording.outside) == ["empty_like"]


def test_a_large_model_gives_small_seeds_with_all_its_ops():
    harvest = Cutter().harvest(record(Attention(), *ATTENTION_INPUTS))
    assert (harvest.calls, harvest.outside, harvest.unusable) == (10, (), ())
    assert {"linear", "view", "scaled_dot_product_attention", "reshape"} < set(harvest.ops)
    assert max(form.size for seed in harvest.seeds for form in seed.leaves.values()) <= MOST_ELEMENTS
    assert max(len(seed.calls) for seed in harvest.seeds) == 8


def test_a_spectrogram_gives_seeds_and_a_quantized_tensor_is_said_to_give_none():
    def model(x):
        power = torch.stft(x, 400, 160, window=torch.hann_window(400), return_complex=True).abs() + torch.tensor(0.5)
        return torch.quantize_per_tensor(power, 0.1, 0, torch.quint8).relu()

    harvest = Cutter().harvest(record(model, torch.randn(2, 4000)))
    assert (harvest.ops, harvest.outside) == (("abs", "add", "hann_window", "stft"), ("quantize_per_tensor", "relu"))
    assert len(programs_near(harvest.seeds, 10)) >= 8


def test_a_further_layer_adds_no_seed():
    cutter, layer = Cutter(), torch.nn.Sequential(torch.nn.Conv2d(3, 3, 3, padding=1), torch.nn.ReLU(inplace=True))
    assert cutter.harvest(record(layer * 2, torch.randn(1, 3, 64, 64))).ops == ("conv2d", "relu")
    again = cutter.harvest(record(layer * 5, torch.randn(2, 3, 32, 32)))
    assert (again.seeds, again.unusable) == ((), ())


@pytest.mark.parametrize("save", [torch.jit._trace.trace, lambda *example: torch.export.export(*example).module()])
def test_a_saved_model_gives_its_ops_whole(save):
    harvest = Cutter().harvest(record(save(Attention().eval(), ATTENTION_INPUTS), *ATTENTION_INPUTS))
    assert {"linear", "layer_norm", "scaled_dot_product_attention", "view"} < set(harvest.ops)
    assert harvest.outside == ()


def test_no_value_of_a_weight_or_an_input_is_kept():
    gain, ids = torch.tensor([0.71875, 3.25]), torch.tensor([48271, 48271])
    stored = float(torch.tensor(0.8137))

    def model(x, ids, temperature):
        return (x * stored + gain) / temperature * gain[0].item() + ids + ids.tolist()[0]

    seeds = Cutter().harvest(record(model, torch.full((2,), 6.125), ids, 0.375)).seeds
    text = repr(seeds) + "".join(map(render, programs_near(seeds, 20)))
    assert [secret for secret in ("71875", "3.25,", "4827", "0.813", "0.375", "6.125") if secret in text] == []
    assert "0.7" in repr(seeds)


def test_numbers_that_the_code_has_are_kept():
    seed = record(lambda x: x * 0.044715 * 48**-0.5 + torch.finfo(x.dtype).min, torch.randn(2)).seed
    assert [call.args[1] for call in seed.calls] == [0.044715, 48**-0.5, torch.finfo(torch.float32).min]


def test_a_number_follows_its_size_and_an_axis_of_the_same_number_does_not():
    seed = record(lambda x: x.view(2, 3, 4).transpose(1, 2), torch.randn(2, 12)).seed
    other = resized(seed, {2: 5, 4: 6, 12: 18}, random.Random(0))
    assert [call.args[1:] for call in other.calls] == [((5, 3, 6),), (1, 2)]


def test_a_size_in_a_call_is_read_from_its_dynamic_axis():
    seed = record(lambda x: x.view(5, 3, 2).sin(), torch.randn(5, 6)).seed
    dynamic = [program for program in programs_near([seed], 20) if program.is_dynamic and "size" in program.ops]
    assert len(dynamic) >= 4
    for program in dynamic:
        assert trace(program, 1)[program.outputs[0]].shape != trace(program)[program.outputs[0]].shape


def test_an_option_that_only_equals_a_size_is_not_read_from_an_axis():
    layer = torch.nn.Conv1d(3, 4, 1, stride=2)
    programs = programs_near([record(layer, torch.randn(2, 3, 10)).seed], 30)
    assert any(program.is_dynamic for program in programs)
    assert not any("stride=(v" in render(program) for program in programs)


def test_options_that_the_declaration_keeps_apart_stay_apart():
    """The CPU's kernel takes a mask beside `is_causal`, and the manual does not."""
    x = torch.randn(1, 2, 3, 8)
    seed = record(F.scaled_dot_product_attention, x, x + 1, x + 2, torch.ones(3, 3) > 0).seed
    keywords = {key for program in programs_near([seed], 80) for key, _ in program.calls[0].kwargs}
    assert ("scale" in keywords, "is_causal" in keywords) == (True, False)


def test_an_autocast_region_stays_one():
    def model(x):
        with torch.autocast("cpu", torch.float16):
            y = x @ x
        return y.sin()

    seed = record(model, torch.randn(3, 3)).seed
    assert [bool(call.autocast) for call in seed.calls] == [True, False]
    assert sum("with torch.autocast" in render(program) for program in programs_near([seed], 20)) > 10


def test_a_mask_that_hides_nothing_gets_a_row_that_hides_all():
    seed = record(torch.add, torch.randn(2, 5, 7), torch.zeros(2, 5, 7)).seed
    programs = programs_near([seed], 20)
    runs = [[to_array(value).astype(float) for value in program.inputs[-1].more_values] for program in programs]
    assert sum(any(np.isneginf(mask).all(-1).any() for mask in masks) for masks in runs) >= 10


def test_the_shipped_seeds_give_valid_programs_of_every_kind():
    seeds = zoo_seeds()
    assert len(seeds) > 100
    assert all(seed_from_json(seed_to_json(seed)) == seed for seed in seeds)
    assert all(call.spelling in catalogue()[call.op].spellings for seed in seeds for call in seed.calls)
    programs = programs_near(seeds[::3], 60)
    assert len(programs) >= 55
    for program in programs:
        assert program_from_json(program_to_json(program)) == program
        trace(program, program.run_count - 1)
    assert sum(program.is_dynamic for program in programs) >= 10
    assert {"float16", "float32"} <= {leaf.value.dtype for program in programs for leaf in program.leaves}


def test_the_data_has_one_of_the_dtypes_that_are_asked_for():
    seed = record(torch.masked_fill, torch.randn(3, 4), torch.ones(4) > 0, 2.0).seed
    programs = programs_near([seed], 10, replace(RECIPE, nodes=1, dtypes=("int32",)))
    assert {tuple(leaf.value.dtype for leaf in program.leaves) for program in programs} == {("int32", "bool")}
