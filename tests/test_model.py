import pytest
import torch
from torch import nn

import tr8
from targets import E4M3, INT8


def mlp():
    return nn.Sequential(nn.Linear(64, 96), nn.GELU(), nn.Sequential(nn.Linear(96, 32, bias=False)))


@pytest.mark.parametrize(("recipe", "dtype", "error"), [("fp8", E4M3, 0.06), ("int8", INT8, 0.015)])
def test_a_quantized_model_stays_close(target, recipe, dtype, error):
    model, x = mlp(), torch.randn(3, 7, 64)
    expected = model(x)
    assert tr8.quantize_model(model.to(target.device), recipe) is model
    assert model[0].weight.dtype == model[2][0].weight.dtype == dtype
    assert (target.run(model, x) - expected).norm() < error * expected.norm()
    target.assert_ran(*["quantize_rows", "gemm_*"] * 2, portable="find_scale quantize gemm " * 2)


def test_skipped_tied_and_directly_read_layers_stay():
    model = nn.ModuleDict({"mlp": mlp(), "embedding": nn.Embedding(10, 8), "head": nn.Linear(8, 10)})
    model["encoder"] = nn.TransformerEncoderLayer(8, 2, 16)
    model["head"].weight = model["embedding"].weight
    tr8.quantize_model(model, skip=["mlp.2"])
    assert [name for name, module in model.named_modules() if isinstance(module, tr8.nn.Linear)] == ["mlp.0"]


def test_a_refused_model_is_left_whole():
    model = mlp()
    model[2].double()
    for options, message in [
        ({}, "2.0's weight is torch.float64"),
        ({"skip": ["3"]}, "no such modules"),
        ({"recipe": "fp4"}, "recipe is 'fp4'"),
    ]:
        with pytest.raises(ValueError, match=message):
            tr8.quantize_model(model, **options)
    assert type(model[0]) is nn.Linear


def test_casts_leave_weights_and_scales_alone():
    model = tr8.quantize_model(mlp())
    weight, scale = model[0].weight.float(), model[0].weight_scale.clone()
    model.half().to(torch.bfloat16)
    assert (model[0].weight.dtype, model[0].bias.dtype) == (E4M3, torch.bfloat16)
    assert torch.equal(model[0].weight.float(), weight)
    assert torch.equal(model[0].weight_scale, scale)


def test_a_state_dict_loads_into_a_model_of_the_same_recipe_only():
    saved, x = tr8.quantize_model(mlp()), torch.randn(2, 64)
    loaded = tr8.quantize_model(mlp())
    loaded.load_state_dict(saved.state_dict())
    assert torch.equal(loaded(x), saved(x))
    with pytest.raises(RuntimeError, match=r"0\.weight is torch.float8_e4m3fn, but the layer holds torch.int8"):
        tr8.quantize_model(mlp(), "int8").load_state_dict(saved.state_dict())
