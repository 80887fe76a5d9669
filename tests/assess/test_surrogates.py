import pytest
import torch

from querybench.models.registry import get_model
from tests.user import Net


def surrogates_of(run):
    ensemble = run.record.experiment.ingredients.get("ensemble")
    return [name.partition("_")[0] for name in ensemble.name.split(" + ")] if ensemble else []


FORMS = {
    "name": None,
    "probabilities": lambda logits: (logits / 3).softmax(1),
    "rounded": lambda logits: logits.softmax(1).round(decimals=1),
    "labels": lambda logits: logits.argmax(1),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_target_is_never_its_own_surrogate_in_whatever_form_it_comes(attack, form):
    name = "resnet8_cifar10.bundled"
    network = get_model(name).load().classifier
    model = (lambda pixels: FORMS[form](network(pixels))) if FORMS[form] else name
    run = attack(model, "cifar10", "cascade", images=8, max_queries=1, runtime="torch")
    assert surrogates_of(run) == ["wrn16", "gdas4", "pyramidnet11"]
    assert {outcome.stage for outcome in run.record.outcomes} == {"transfer"}
    assert run.summary.success_rate >= 50


def test_surrogates_of_other_classes_are_left_out_and_the_run_says_so(attack, capsys):
    images, model = torch.rand(40, 3, 8, 8, generator=torch.Generator().manual_seed(0)), Net(classes=10)
    run = attack(model, (images, model(images).argmax(1)), "cascade", images=30, max_queries=3)
    assert surrogates_of(run) == []
    assert "cascade runs without its ensemble" in capsys.readouterr().err


def test_named_surrogates_replace_the_stock_and_cascade_alone_takes_none(attack):
    assert surrogates_of(attack(None, None, "cascade", surrogate=Net(seed=2), max_queries=2)) == ["Net"]
    assert surrogates_of(attack(None, None, "cascade_alone", surrogate=Net(seed=2), max_queries=2)) == []


def test_with_no_radius_the_attacks_that_need_one_are_left_out_of_all(attack):
    run = attack(None, None, "all", eps="None", images=2, max_queries=30)
    assert [each.attack for each in run.summaries] == ["adba", "hopskipjump", "rays"]
    assert run.record.experiment.epsilon is None
