"""What torch users take for granted."""

import copy
import pickle

import pytest
import torch
from networks import gradients, images, seeded
from torch.func import functional_call, grad, hessian, jacrev, stack_module_state, vmap

from qcnn_photonic import QCNNClassifier, QConv, QDense, QPool

DEEP = [QConv(2, 1), QPool(2), QConv(2, 2), QPool(2), QDense(2)]


@pytest.fixture(params=["ry", "rx"])
def model(request):
    return seeded((4, 4), 3, DEEP, request.param)


def test_layers_are_real(model):
    x = images(model)
    assert list(dict(model.layers.named_children())) == [
        "QConv_1",
        "QPool_1",
        "QConv_2",
        "QPool_2",
        "QDense",
        "Readout",
    ]
    assert torch.allclose(model.layers(x), model(x), rtol=0, atol=1e-14)
    assert torch.equal(model.layers[:-1](x), model.probabilities(x))
    with pytest.raises(ValueError, match="cannot be skipped"):
        model.layers[1:](x)


def test_a_state_does_not_follow_later_training(model):
    state = model.layers[:2](images(model))
    before = state.probabilities()
    model.layers.QConv_1.px.data += 1
    assert torch.equal(state.probabilities(), before)


def test_rounding_leaves_no_negative_probability():
    model = seeded((4, 4), 2, [QDense()]).float()
    x = images(model, 20_000)
    assert min(model.probabilities(x).min(), torch.no_grad()(model.probabilities)(x).min()) >= 0


def test_a_hooked_or_replaced_readout_is_honoured(model):
    x = images(model)
    before = model.layers(x)
    model.layers.Readout.register_forward_hook(lambda module, args, output: -output)
    assert torch.equal(model(x), -before)
    model.layers.Readout = torch.nn.Identity()
    assert torch.equal(model(x), model.probabilities(x))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_equal_and_independent(model, clone):
    x = images(model)
    with torch.no_grad():
        before, twin = model(x), clone(model)
        assert torch.equal(twin(x), before)
        twin.layers.QDense.px += 1
        assert not torch.allclose(twin(x), before)
        assert torch.equal(model(x), before)


def test_a_readout_without_a_bias(model):
    model.layers.Readout.bias = None
    assert torch.allclose(model(images(model)), model.layers(images(model)))


def test_dtypes(model):
    x = images(model)
    single = copy.deepcopy(model).to(torch.float32)
    assert single(x).dtype == torch.float32
    assert torch.allclose(single(x).double(), model(x), atol=1e-5)
    assert torch.allclose(single.to(torch.float64)(x), model(x), atol=1e-5)


def test_autocast_leaves_the_simulator_exact(model):
    expected = model.float().probabilities(images(model))
    with torch.autocast("cpu"):
        assert torch.equal(model.probabilities(images(model)), expected)


def test_assigning_a_state_dict_to_an_empty_model(model):
    with torch.device("meta"):
        empty = QCNNClassifier((4, 4), 3, DEEP, model.convention)
    empty.load_state_dict(model.state_dict(), assign=True)
    assert torch.equal(empty(images(model)), model(images(model)))


def test_a_step_stays_on_its_device(model):
    # The meta device has no data, so any trip to the host fails. It stands in for a GPU.
    state = model.final_state(images(model))
    angles = [own.detach().to("meta").requires_grad_() for own in state.angles]
    state.engine.probabilities(state.images.to("meta"), angles, 0.9).sum().backward()
    assert all(own.grad.is_meta for own in angles)


def test_an_empty_batch(model):
    logits = model(images(model, 0))
    assert logits.shape == (0, 3)
    logits.sum().backward()
    assert not model.layers.QDense.px.grad.any()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.float16, torch.bool])
def test_other_kinds_of_pixel(model, dtype):
    x = (torch.arange(32).view(2, 1, 4, 4) * 8).to(dtype)
    assert torch.allclose(model(x), model(x.double()))


@pytest.mark.parametrize(("scale", "dtype"), [(1e30, torch.float32), (1e-30, torch.float32), (1e300, torch.float64)])
def test_the_scale_of_pixels_does_not_matter(model, scale, dtype):
    x = images(model).to(dtype)
    model.float()
    assert torch.allclose(model(x * scale), model(x), atol=1e-5)
    assert torch.allclose(gradients(model, x * scale), gradients(model, x), atol=1e-5)


@pytest.mark.parametrize("value", [0.0, float("nan"), float("inf")])
def test_an_unusable_image_is_named(model, value):
    x = images(model, 4)
    x[2] = 0
    x[2, 0, 1, 1] = value
    with pytest.raises(ValueError, match="Image 2 of the batch"):
        model(x)


@pytest.mark.parametrize("x", [torch.ones(2, 4, 4), torch.ones(2, 3, 4, 4), torch.ones(2, 1, 4, 4) * 1j, [[1.0]]])
def test_other_input_is_refused(model, x):
    with pytest.raises(ValueError, match="Expected"):
        model(x)


def test_training_after_inference_mode_and_a_second_backward(model):
    x = images(model)
    expected = gradients(copy.deepcopy(model), x)
    with torch.inference_mode():
        model(x)
    loss = torch.nn.functional.cross_entropy(model(x), torch.arange(2))
    loss.backward(retain_graph=True)
    loss.backward()
    assert torch.allclose(torch.cat([p.grad.flatten() for p in model.parameters()]), 2 * expected)


def test_per_sample_gradients(model):
    x, parameters = images(model, 3), dict(model.named_parameters())

    def loss(parameters, image):
        return -functional_call(model, parameters, image[None]).log_softmax(1)[0, 0]

    found = vmap(grad(loss), (None, 0))(parameters, x)
    for i in range(3):
        assert torch.allclose(torch.cat([g[i].flatten() for g in found.values()]), gradients(model, x[i : i + 1]))


def test_jacobian_and_hessian_match_finite_differences(model):
    x, px = images(model), model.layers.QDense.px.detach()

    def f(px):
        return functional_call(model, {"layers.QDense.px": px}, x).square().sum()

    steps = 1e-5 * torch.eye(len(px), dtype=px.dtype)
    for derivative, function in ((jacrev(f), f), (hessian(f), jacrev(f))):
        expected = torch.stack([(function(px + step) - function(px - step)) / 2e-5 for step in steps])
        assert torch.allclose(derivative(px), expected, atol=1e-7)


def test_many_seeds_at_once():
    models = [seeded((4, 4), 3, seed=seed) for seed in range(3)]
    x = images(models[0])
    together = vmap(lambda *state: functional_call(models[0], state, x))(*stack_module_state(models))
    assert torch.allclose(together, torch.stack([model(x) for model in models]))


def test_compile_in_one_graph(model):
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    x = images(model)
    assert torch.allclose(gradients(compiled, x), gradients(model, x))
    x[1] = 0
    with pytest.raises(ValueError, match="Image 1 of the batch"):
        compiled(x)


@pytest.mark.parametrize(
    "transform",
    [lambda m: vmap(lambda image: m(image[None])), jacrev, lambda m: hessian(lambda x: m(x).sum())],
)
def test_a_blank_image_raises_under_transforms(model, transform):
    x = images(model, 3)
    x[1] = 0
    with pytest.raises(ValueError, match="Image 1 of the batch"):
        transform(model)(x)
