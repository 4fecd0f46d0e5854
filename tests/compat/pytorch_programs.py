"""Uses of the parts of PyTorch that only `mezzo run` has."""

import copy
import math
import pickle
import warnings

import torch
from torch import nn

from tests.compat.cases import case, integers, noise


def small_network(*layers):
    model = nn.Sequential(*layers)
    with torch.no_grad():
        for seed, weight in enumerate(model.parameters()):
            weight.copy_(noise(*weight.shape, seed=seed))
    return model


@case
def linear_algebra(path):
    x = (noise(2, 3, 3) + 3 * torch.eye(3)).requires_grad_()
    b, linalg = noise(2, 3, 2, seed=1), torch.linalg
    results = [x.inverse(), x.det(), x.logdet(), torch.slogdet(x)[1], linalg.cholesky(x @ x.mT)]
    results += [linalg.solve(x, b), linalg.solve(x, b[..., 0])]
    results += [linalg.solve_triangular(x, b, upper=up, unitriangular=up) for up in (True, False)]
    grads = [torch.autograd.grad((y * noise(*y.shape)).sum(), x)[0] for y in results if y.ndim]
    u, s, v = torch.svd(b)
    results += [torch.pca_lowrank(b, 2)[1]]
    results += [s, u * s[:, None] @ v.mT, linalg.eigh(b.mT @ b).eigenvalues, linalg.matrix_rank(b)]
    return [y.detach() for y in (*results, linalg.qr(b).R.abs(), linalg.svdvals(b))], grads


@case
def further_distributions(path):
    d, loc, scale = torch.distributions, noise(3), noise(3, seed=1).abs() / 4 + 0.2
    spread = noise(3, 3) @ noise(3, 3).T / 4 + torch.eye(3)
    normals = d.MultivariateNormal(loc, spread), d.MultivariateNormal(noise(2, 3), None, spread)
    kinds = [kind(loc, scale) for kind in (d.Laplace, d.Gumbel, d.LogNormal)]
    results = [d.kl_divergence(*normals)]
    for p in (*kinds, d.Exponential(scale), d.OneHotCategorical(scale), *normals):
        agree_in_moments(p)
        results += [
            p.mean,
            p.variance,
            p.entropy(),
            p.log_prob(torch.eye(3)[1] + 0.0 + (p in kinds)),
        ]
    return results


@case
def older_spellings(path):
    x, y = noise(4), noise(4, seed=1)
    with warnings.catch_warnings(action="ignore"):
        results = [x.clone().add_(2, y).addcmul_(0.5, x, y).addcdiv_(3, y, x), x.sub(2, y)]
        results += [torch.range(1, 4), torch.range(0, 1, 0.3), x[1:].storage().size()]
        results += [x.tensor_split(indices=(1,)), torch.tensor_split(x, sections=3)]
    if not path.exists():
        path.write_bytes(pickle.dumps(noise(3, 4).t()[1:]))
    results += [pickle.loads(path.read_bytes()), str(x.shape), x.clone().apply_(abs)]
    return results, torch.empty(0).set_(y)


@case
def functional_calls(path):
    model = nn.Sequential(nn.utils.skip_init(nn.Linear, 2, 2), nn.Tanh(), nn.Linear(2, 2, False))
    model[2].weight = own = model[0].weight
    weights = {"0.weight": noise(2, 2).requires_grad_(), "0.bias": noise(2)}
    y = torch.func.functional_call(model, weights, noise(3, 2))
    assert model[0].weight is model[2].weight is own
    return y.detach(), torch.autograd.grad(y.sum(), weights["0.weight"])


@case
def counted_flops(path):
    from torch.utils.flop_counter import FlopCounterMode

    model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.Sequential(nn.ReLU(), nn.Linear(4, 16)))
    with FlopCounterMode(display=False) as counter:
        model(noise(2, 8, 6, 6))
    return {name: sum(counts.values()) for name, counts in counter.get_flop_counts().items()}


@case
def solvers_that_report(path):
    good, linalg = noise(3, 3) @ noise(3, 3).T + torch.eye(3), torch.linalg
    batch, b = torch.stack([good, torch.zeros(3, 3)]), noise(2, 3, 2)
    found = linalg.inv_ex(batch), linalg.cholesky_ex(batch), linalg.solve_ex(batch, b)
    powers = [good.matrix_power(n) for n in (-2, 0, 1, 5)]
    solved = torch.cholesky_solve(b[0], linalg.cholesky(good))
    return [(x[0], info != 0) for x, info in found], powers, solved


def agree_in_moments(p):
    drawn = p.sample((20_000,))
    assert drawn.shape[1:] == p.batch_shape + p.event_shape
    assert ((drawn.mean(0) - p.mean).abs() < 0.05 * p.stddev).all(), p
    assert ((drawn.std(0) / p.stddev - 1).abs() < 0.1).all(), p


@case
def mixtures_and_heavy_tails(path):
    d, loc, scale = torch.distributions, noise(2, 3, 4), noise(4, seed=1).abs() + 0.2
    weights, normal = d.Categorical(logits=noise(3)), d.Normal(loc, scale)
    mixtures = [d.MixtureSameFamily(weights.expand((2,)), d.Independent(normal, 1))]
    mixtures += [d.MixtureSameFamily(weights, d.Normal(loc.mT, 0.5)).expand((5, 2, 4))]
    student, cauchy = d.StudentT(8 + scale, loc[0, 0], scale), d.Cauchy(loc[0, 0], scale)
    results = [student.entropy(), cauchy.entropy(), cauchy.log_prob(scale)]
    for p in (*mixtures, student):
        agree_in_moments(p)
        results += [p.mean, p.variance, p.log_prob(noise(2, 4, seed=2))]
    within_one_scale = (cauchy.sample((20_000,)) - cauchy.loc).abs() < scale
    assert ((within_one_scale.float().mean(0) - 0.5).abs() < 0.02).all()
    return results, d.StudentT(torch.tensor([1.5, 3])).variance


@case
def relaxed_distributions(path):
    d, logits, cold = torch.distributions, noise(2, 3).requires_grad_(), torch.tensor(0.5)
    coins = d.RelaxedBernoulli(cold, logits=logits)
    dice = d.RelaxedOneHotCategorical(cold, logits=logits)
    # Rounded, their draws are those of the discrete distributions.
    hardened = coins.sample((20_000,)).round(), torch.eye(3)[dice.sample((20_000,)).argmax(-1)]
    for p, drawn in zip((coins, dice), hardened, strict=True):
        assert ((drawn.mean(0) - p.probs).abs() < 0.02).all()
        assert p.rsample().requires_grad
    straight = d.OneHotCategoricalStraightThrough(logits=logits).rsample()
    value = noise(2, 3, seed=1).softmax(-1)
    densities = [p.log_prob(value).detach() for p in (coins, dice)]
    return densities, torch.autograd.grad(straight, logits, value)


@case
def transformed_distributions(path):
    d, loc, scale = torch.distributions, noise(3).requires_grad_(), noise(3, seed=1).abs() + 0.2

    class Cube(d.Transform):
        domain = codomain = d.constraints.real
        bijective = True

        def _call(self, x):
            return x**3

        def _inverse(self, y):
            return y.sign() * y.abs() ** (1 / 3)

        def log_abs_det_jacobian(self, x, y):
            return (3 * x**2).log()

    chains = [[d.TanhTransform()], [d.ExpTransform()], [d.SoftplusTransform(), Cube()]]
    chains += [[d.SigmoidTransform(), d.AffineTransform(noise(2, 1).abs() * -0.1, 2.0)]]
    chains += [[d.AffineTransform(1.0, -scale, event_dim=1), d.ExpTransform()]]
    chains += [[d.ComposeTransform([d.ExpTransform(), d.AffineTransform(0.0, scale)]).inv]]
    value, results = noise(2, 3, seed=2).sigmoid(), []
    for chain in chains:
        p = d.TransformedDistribution(d.Normal(loc, scale), chain)
        density, whole = p.log_prob(value), d.ComposeTransform(chain)
        results += [density.detach(), *torch.autograd.grad(density.sum(), loc), whole(value)]
        results += [whole.log_abs_det_jacobian(value, whole(value)), list(p.rsample((4,)).shape)]
    saturated = d.TransformedDistribution(d.Normal(loc + 30, 0.1), d.TanhTransform(cache_size=1))
    assert saturated.log_prob(saturated.rsample()).isfinite().all()
    return results


@case
def function_transforms(path):
    func, x = torch.func, noise(4, 3)
    model = small_network(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2))
    weights = {name: weight.detach() for name, weight in model.named_parameters()}

    def loss(weights, x):
        y = func.functional_call(model, weights, x)
        return y.square().sum(), y

    def pair(a, b):
        return {"sum": (a * b).sin().sum(), "outer": a[:, None] * b}

    per_sample = func.vmap(func.grad(loss, has_aux=True), (None, 0))(weights, x)
    assert not per_sample[0]["0.weight"].requires_grad and not per_sample[1].requires_grad
    value, pull_back = func.vjp(pair, x[0], x[1])
    results = [per_sample, pull_back(value), func.jvp(pair, (x[0], x[1]), (x[2], x[3]))]
    results += [func.jacrev(pair, (0, 1))(x[0], x[1]), func.jacfwd(pair, 1)(x[0], x[1])]
    results += [func.hessian(lambda a: pair(a, a)["sum"])(x[0])]
    results += [func.grad_and_value(func.grad(torch.sin))(x[0, 0])]
    results += [torch.vmap(pair, (1, None), {"sum": 0, "outer": 2})(x.T, x[0])]
    stacked = func.stack_module_state([model, copy.deepcopy(model)])
    results += [torch.vmap(lambda *state: func.functional_call(model, state, x))(*stacked).detach()]
    # As in a physics-informed network, a slope is trained through weights that it closes over.
    slopes = func.vmap(func.grad(lambda point: model(point).sum()))(x)
    results += torch.autograd.grad(slopes.square().sum(), model[0].weight)
    for randomness in ("same", "different"):
        drawn = torch.vmap(lambda row: row * 0 + torch.rand(3), randomness=randomness)(x)
        results.append(torch.equal(drawn[0], drawn[1]))
    return results


@case
def pruning(path):
    from torch.nn.utils import prune

    model = small_network(nn.Conv2d(2, 6, 3), nn.Flatten(), nn.Linear(6, 8), nn.Linear(8, 4))
    prune.ln_structured(model[0], "weight", amount=2, n=2, dim=0)
    prune.ln_structured(model[0], "weight", amount=0.5, n=1, dim=0)
    prune.l1_unstructured(model[0], "weight", 0.25)
    prune.custom_from_mask(model[0], "bias", integers(3, 6) > 1)
    prune.l1_unstructured(model[2], "weight", 5, importance_scores=noise(8, 6, seed=9))
    linears = [(layer, "weight") for layer in model[2:]]
    prune.global_unstructured(linears, prune.L1Unstructured, amount=0.4)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for _ in range(4):
        optimizer.zero_grad()
        model(noise(3, 2, 3, 3)).square().mean().backward()
        optimizer.step()
    state = {name: x.clone() for name, x in model.state_dict().items()}
    prune.remove(model[3], "weight")
    drawn = prune.random_structured(
        prune.random_unstructured(nn.Linear(4, 4), "bias", 3), "weight", 1, 0
    )
    counts = [drawn.weight_mask.sum(), drawn.bias_mask.sum(), *map(prune.is_pruned, model)]
    return state, model[3].state_dict(), counts


@case
def rarer_layers_and_folded_norms(path):
    x, fold = noise(2, 4, 6, 6), nn.utils.fusion
    results = [nn.RReLU().eval()(x), nn.LPPool2d(2, 2)(x), nn.LPPool1d(2, 3, 1)(x[0])]
    slopes = nn.RReLU(0.2, 0.4)(-torch.ones(1000))
    results += [bool(-0.4 <= slopes.min() < -0.38 and -0.22 < slopes.max() <= -0.2)]
    for kind in (nn.Conv2d, nn.ConvTranspose2d):
        model = small_network(kind(4, 3, 3), nn.BatchNorm2d(3))
        model(x)
        results += [fold.fuse_conv_bn_eval(*model.eval(), kind is not nn.Conv2d)(x).detach()]
    return results


@case
def neighbouring_floats(path):
    values = torch.tensor([-math.inf, -1.5, -0.0, 0.0, 1e-45, 2.0, math.inf])
    pairs = torch.cartesian_prod(values, values).T
    return [repr(torch.nextafter(*pairs.to(x)).tolist()) for x in (torch.float32, torch.float64)]


@case
def futures(path):
    first, second = torch.futures.Future(), torch.futures.Future()
    both = torch.futures.collect_all([first.then(lambda done: done.value() + 1), second])
    second.set_result(5)
    was_done = both.done()
    first.set_result(1)
    return was_done, torch.futures.wait_all(both.wait())
