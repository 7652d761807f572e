"""Whole models after `accelerate`, in the ways in which PyTorch users run them."""

import copy
import gc
import os
import pickle
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers import ResNetConfig, ResNetForImageClassification

import gpuops.torch
from gpuops.torch import _recurrent, accelerate, report
from test_torch import runs_on_gpuops

EXAMPLES = Path(__file__).parent.parent / "examples"
sys.path.append(str(EXAMPLES))
from train_distributed import Recogniser, recordings  # noqa: E402

BATCH = recordings(4, 1)


@pytest.fixture
def models():
    torch.manual_seed(0)
    stock = Recogniser()
    return accelerate(copy.deepcopy(stock)), stock


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return [loss, *(parameter.grad for parameter in model.parameters())]


def assert_trains_alike(models, run=lambda model: model(*BATCH), limit=1e-4):
    ours, stock = models
    actual, was_ours = runs_on_gpuops(lambda: gradients(ours, run(ours)))
    assert was_ours
    torch.testing.assert_close(actual, gradients(stock, run(stock)), rtol=limit, atol=limit)


def python(code, *arguments, folder):
    (folder / "script.py").write_text(code)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "script.py", *arguments]
    result = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_importing_gpuops_does_not_import_pytorch(tmp_path):
    assert python("import sys, gpuops; print('torch' in sys.modules)", folder=tmp_path) == "False\n"


def test_parameters_keys_and_hooks_stay():
    model, calls = Recogniser(), []
    model.conv.register_forward_hook(lambda *_: calls.append("forward"))
    model.gru.weight_hh_l0.register_hook(lambda _: calls.append("gradient"))
    parameters, keys = list(model.parameters()), list(model.state_dict())
    assert accelerate(accelerate(model)) is model
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert list(model.state_dict()) == keys
    Recogniser().load_state_dict(model.state_dict())
    model.load_state_dict(Recogniser().state_dict())
    model(*BATCH).backward()
    assert calls == ["forward", "gradient"]


def test_what_cannot_be_reproduced_is_left_alone_and_reported():
    class Doubled(nn.Conv1d):
        def forward(self, x):
            return 2 * super().forward(x)

    patched = nn.GRU(1, 1)
    patched.forward = print
    parts = [nn.Conv1d(1, 1, 1), Doubled(1, 1, 1), patched, nn.LSTM(1, 1, device="meta"), nn.ReLU()]
    model = nn.Sequential(*parts)
    assert "has not been called" in report(model)["0"]
    assert report(accelerate(model)) == {
        "0": "accelerated",
        "1": "left alone: Doubled is a subclass, whose behaviour may be its own",
        "2": "left alone: its forward has been replaced",
        "3": "left alone: gpuops cannot share memory with PyTorch's meta device",
    }
    assert [type(part) for part in parts[1:]] == [Doubled, nn.GRU, nn.LSTM, nn.ReLU]


def test_gradients_match_and_accumulate(models):
    def twice(model):
        model(*recordings(3, 2)).backward()
        loss = model(*BATCH)
        loss.backward(retain_graph=True)
        return loss

    assert_trains_alike(models)
    for model in models:
        model.zero_grad()
        twice(model).backward()
    torch.testing.assert_close(
        *([p.grad for p in m.parameters()] for m in models), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(models, mode):
    with mode():
        (ours, was_ours), stock = runs_on_gpuops(lambda: models[0](*BATCH)), models[1](*BATCH)
    assert was_ours and not ours.requires_grad
    torch.testing.assert_close(ours, stock)


def test_autocast(models):
    def run(model):
        with torch.autocast("cpu"):
            return model(*BATCH)

    assert_trains_alike(models, run, 2e-2)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing_matches_and_frees_the_reserve(models, is_reentrant):
    def run(model):
        sound = BATCH[0].clone().requires_grad_()
        gc.collect()
        loss = checkpoint(model, sound, BATCH[1], use_reentrant=is_reentrant)
        gc.collect()
        assert not _recurrent._tickets
        return loss

    assert_trains_alike(models, run)


def test_hooks_that_move_saved_tensors(models):
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t):
        assert_trains_alike(models)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_stay_accelerated(models, clone):
    assert_trains_alike([clone(model) for model in models])


def test_torch_compile(models):
    assert_trains_alike(models, lambda model: torch.compile(model, backend="aot_eager")(*BATCH))


def test_torch_compile_keeps_convolutions_in_one_graph():
    layers = nn.Conv2d(3, 8, 3, stride=2), nn.ReLU(), nn.ConvTranspose2d(8, 2, 3, stride=2)
    stock, x = nn.Sequential(*layers).to(memory_format=torch.channels_last), torch.randn(2, 3, 9, 9)
    assert_trains_alike(
        (accelerate(copy.deepcopy(stock)), stock),
        lambda model: torch.compile(model, fullgraph=True)(x).square().mean(),
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda model, x: torch.export.export(model, (x,)).module(),
        lambda model, x: lambda x: torch.vmap(model)(x),
    ],
    ids=["export", "vmap"],
)
def test_other_transforms_get_pytorchs_own_ops(convert):
    stock, x = nn.Sequential(nn.Conv1d(2, 3, 2)), torch.randn(4, 2, 5)
    converted = convert(accelerate(copy.deepcopy(stock)), x)
    actual, was_ours = runs_on_gpuops(lambda: converted(x + 1))
    assert not was_ours
    torch.testing.assert_close(actual, stock(x + 1))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_tracing_onnx_exporter_sees_pytorchs_own_ops(tmp_path):
    model, path = accelerate(nn.Conv1d(2, 3, 2)), tmp_path / "model.onnx"
    torch.onnx.export(model, (torch.randn(4, 2, 5),), path, dynamo=False)
    assert [node.op_type for node in onnx.load(path).graph.node] == ["Conv"]


def test_a_resnet_from_transformers():
    torch.manual_seed(0)
    config = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    stock = ResNetForImageClassification(config).double()
    ours = accelerate(copy.deepcopy(stock))
    assert list(report(ours).values()) == ["accelerated"] * 41
    images, labels = torch.randn(4, 3, 64, 64, dtype=torch.float64), torch.tensor([0, 1, 1, 0])
    assert_trains_alike((ours, stock), lambda model: model(images, labels=labels).loss, 1e-8)


def test_pytorchs_threads_are_used_and_no_others(tmp_path):
    code = """
import os, torch, gpuops, gpuops.torch
x, conv = torch.randn(8, 32, 32, 32), gpuops.torch.Conv2d(32, 32, 3)
for threads in (1, 3):
    torch.set_num_threads(threads)
    x.exp()
    before = len(os.listdir("/proc/self/task"))
    torch.testing.assert_close(conv(x), torch.conv2d(x, conv.weight, conv.bias), atol=1e-4, rtol=0)
    print(gpuops.get_num_threads(), len(os.listdir("/proc/self/task")) - before)
"""
    assert python(code, folder=tmp_path) == "1 0\n3 0\n"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_loader_workers(method, tmp_path):
    code = """
import sys, torch, gpuops, gpuops.torch

class Filtered(torch.utils.data.Dataset):
    def __init__(self):
        self.conv, self.x = gpuops.torch.Conv2d(16, 16, 3), torch.randn(4, 16, 64, 64)
    def __len__(self):
        return 4
    def __getitem__(self, index):
        y = self.conv(self.x[index]).detach()
        gpuops.set_num_threads(2)  # The parent's OpenMP threads are not there to take a job.
        return y, gpuops.conv(self.x, self.conv.weight, self.conv.bias).numpy()[index]

if __name__ == "__main__":
    data = Filtered()
    expected = data.conv(data.x).detach()
    options = dict(num_workers=1, multiprocessing_context=sys.argv[1])
    for actual in next(iter(torch.utils.data.DataLoader(data, 4, **options))):
        print(torch.allclose(actual, expected, atol=1e-4))
"""
    assert python(code, method, folder=tmp_path) == "True\nTrue\n"


def test_two_distributed_processes_match_one(models, tmp_path):
    code = """
import os, torch, gpuops.torch
from train_distributed import Recogniser, recordings

def work(rank):
    store = "file://" + os.path.abspath("store")
    torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(gpuops.torch.accelerate(Recogniser()))
    model(*(part.chunk(2)[rank] for part in recordings(4, 1))).backward()
    torch.save([p.grad for p in model.parameters()], f"{rank}.pt")
    del model  # See the example.
    torch.distributed.destroy_process_group()

if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
"""
    python(code, folder=tmp_path)
    expected = gradients(models[1], models[1](*BATCH))[1:]
    for rank in range(2):
        torch.testing.assert_close(
            torch.load(tmp_path / f"{rank}.pt"), expected, rtol=1e-4, atol=1e-4
        )


def test_the_distributed_example_learns(tmp_path):
    code = """
import os, torch, train_distributed
start = torch.distributed.init_process_group
store = "file://" + os.path.abspath("store")
torch.distributed.init_process_group = lambda name: start(name, store, rank=0, world_size=1)
torch.manual_seed(0)
train_distributed.main()
"""
    assert float(python(code, folder=tmp_path).split()[-1]) < 0.5


def test_no_copies():
    x = torch.randn(2, 3, 4, 5).permute(2, 0, 3, 1)[1:]
    assert gpuops.torch._bridge.theirs(gpuops.torch._bridge.ours(x)).data_ptr() == x.data_ptr()
