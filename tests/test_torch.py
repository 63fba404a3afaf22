import copy
import io
import subprocess
import sys

import pytest
from momentum_reference import ITERATES, defining_form

torch = pytest.importorskip("torch")

from svmcache.torch import SUM  # noqa: E402


def network():
    """Its middle layer is larger than a batch of tensors."""
    torch.manual_seed(0)
    sizes = [(4, 520), (520, 520), (520, 1)]
    return torch.nn.Sequential(*(torch.nn.Linear(*size) for size in sizes)).double()


def train(model, optimizer, steps=5):
    X = torch.linspace(-1, 1, 32, dtype=torch.float64).reshape(8, 4)
    for _ in range(steps):
        optimizer.zero_grad()
        (model(X) - 1).square().mean().backward()
        optimizer.step()
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


def scalar():
    return torch.ones((), dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("s", ITERATES)
def test_known_iterates_through_a_closure(s):
    theta = scalar()
    optimizer = SUM([theta], lr=0.1, s=s)

    def closure():
        optimizer.zero_grad(set_to_none=False)
        loss = theta**2 / 2
        loss.backward()
        return loss

    for expected in ITERATES[s]:
        before = theta.item()
        assert optimizer.step(closure).item() == pytest.approx(before**2 / 2)
        assert theta.item() == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("decay", [0, 0.1])
@pytest.mark.parametrize(
    ("s", "peer"),
    [
        (0, {"lr": 1e-4, "momentum": 0.9}),
        (1, {"lr": 1e-4, "momentum": 0.9, "nesterov": True}),
        (10, {"lr": 1e-3}),
    ],
)
def test_equals_sgd_at_a_constant_step(s, peer, decay):
    ours, theirs = network(), network()
    torch.testing.assert_close(
        train(ours, SUM(ours.parameters(), 1e-4, s=s, weight_decay=decay)),
        train(theirs, torch.optim.SGD(theirs.parameters(), weight_decay=decay, **peer)),
        rtol=0,
        atol=1e-12,
    )


def test_groups_follow_the_defining_form_under_a_scheduler():
    first, second, idle = scalar(), scalar(), scalar()
    groups = [{"params": [first, idle]}, {"params": [second], "lr": 0.3, "beta": 0.5, "s": 2}]
    optimizer = SUM(groups, lr=0.1, s=0.5)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
    for _ in range(6):
        first.grad, second.grad = first.detach().clone(), second.detach().clone()
        optimizer.step()
        scheduler.step()
    for theta, lr, beta, s in (first, 0.1, 0.9, 0.5), (second, 0.3, 0.5, 2):
        steps = [lr * 0.8**t for t in range(6)]
        *_, expected = defining_form(1.0, lambda t, x: x, steps, beta, s)
        assert theta.item() == pytest.approx(expected, abs=1e-14)
    assert idle.item() == 1
    assert idle not in optimizer.state


def test_a_scheduler_can_cycle_the_momentum():
    theta = scalar()
    optimizer = SUM([theta], lr=0.1, beta=0.1)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10)
    expected, velocity = 1.0, 0.0
    for _ in range(5):
        group = optimizer.param_groups[0]
        velocity = group["momentum"] * velocity - group["lr"]
        expected += velocity
        theta.grad = torch.ones_like(theta)
        optimizer.step()
        scheduler.step()
    assert theta.item() == pytest.approx(expected, abs=1e-14)


def test_state_dict_round_trip():
    model = network()
    optimizer = SUM(model.parameters(), 1e-4, beta=0.8, s=0.5, weight_decay=0.01)
    train(model, optimizer)
    file = io.BytesIO()
    torch.save(optimizer.state_dict(), file)
    twin = copy.deepcopy(model)
    resumed = SUM(twin.parameters(), 1.0)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(train(twin, resumed), train(model, optimizer))


@pytest.mark.parametrize("decay", [0, 0.1])
def test_sparse_gradients_act_as_dense_ones_and_are_left_alone(decay):
    gradient = torch.tensor([0.0, 2.0, 0.0])
    dense, sparse = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True)
    dense.grad, sparse.grad = gradient.clone(), gradient.to_sparse()
    optimizer = SUM([dense, sparse], 0.1, s=1, weight_decay=decay)
    for _ in range(3):
        optimizer.step()
    torch.testing.assert_close(sparse, dense)
    assert torch.equal(dense.grad, gradient)


@pytest.mark.parametrize("beta", [0, 0.9])
def test_a_sparse_step_visits_only_its_rows_until_they_are_many(beta):
    ours, theirs = (torch.ones(100, 2, requires_grad=True) for _ in range(2))
    optimizers = SUM([ours], 0.1, beta), torch.optim.SGD([theirs], 0.1, beta)
    for step in range(30):
        gradient = torch.zeros(100, 2).index_fill(0, torch.tensor([step, 99]), step + 1)
        ours.grad, theirs.grad = gradient.to_sparse(1), gradient
        for optimizer in optimizers:
            optimizer.step()
        if step == 3:
            assert all(each["velocity"].is_sparse for each in optimizers[0].state.values())
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize(("beta", "s"), [(0, 0), (0.9, 0), (0.9, 1)])
def test_maximize(beta, s):
    ours, theirs, shared = network(), network(), {"weight_decay": 0.1, "maximize": True}
    peer = torch.optim.SGD(theirs.parameters(), 1e-5, beta, nesterov=bool(s), **shared)
    torch.testing.assert_close(
        train(ours, SUM(ours.parameters(), 1e-5, beta, s, **shared)), train(theirs, peer)
    )


def test_other_devices_and_mixed_types_all_take_a_step():
    kinds = [("meta", torch.float32), ("meta", torch.float16), ("cpu", torch.complex64)]
    params = [torch.ones(2, device=at, dtype=dtype, requires_grad=True) for at, dtype in kinds]
    for param in params:
        param.grad = torch.ones_like(param)
    optimizer = SUM(params, torch.tensor(0.5))
    optimizer.step()
    assert len(optimizer.state) == 3
    assert params[2].tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    "bad", [{"lr": -1}, {"lr": float("nan")}, {"beta": 1}, {"s": -1}, {"weight_decay": -1}]
)
def test_bad_options_are_refused(bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} must be"):
        SUM([scalar()], **{"lr": 0.1} | bad)
    with pytest.raises(ValueError, match="must be"):
        SUM([{"params": [scalar()]} | bad], 0.1)


def test_the_package_does_not_import_torch():
    code = "import sys, svmcache, svmcache.momentum; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
