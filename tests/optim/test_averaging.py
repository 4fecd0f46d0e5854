import pytest

from tests.autograd.scenarios import like_pytorch


def averaged_by(choose):
    def scenario(t, device):
        tools = t.optim.swa_utils
        model = t.nn.Sequential(t.nn.Linear(2, 2), t.nn.BatchNorm1d(2)).to(device)
        average = tools.AveragedModel(model, **choose(tools))
        batches = [t.arange(6.0, device=device).view(3, 2) ** i for i in (1, 2, 3)]
        for i, batch in enumerate(batches):
            for parameter in model.parameters():
                t.nn.init.constant_(parameter, 0.1 * i * i + 0.1)
            model(batch)
            average.update_parameters(model)
        before = [x.clone() for x in average.state_dict().values()]
        tools.update_bn([(batch, None) for batch in batches], average.eval())
        state = average.state_dict()
        return (
            list(state),
            *before,
            *state.values(),
            average(batches[0]),
            average.module[1].momentum,
        )

    return like_pytorch(scenario)


CHOICES = {
    "mean": lambda tools: {},
    "moving": lambda tools: {"multi_avg_fn": tools.get_ema_multi_avg_fn(0.5), "use_buffers": True},
    "own": lambda tools: {"avg_fn": lambda old, new, count: old + new * count},
    "own for lists": lambda tools: {"multi_avg_fn": lambda old, new, count: old[0].add_(new[0])},
}


@pytest.mark.parametrize("name", CHOICES)
def test_an_averaged_model(name, device):
    averaged_by(CHOICES[name])(device)
