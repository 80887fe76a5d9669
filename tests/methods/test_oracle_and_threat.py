import pytest
import torch

from querybench.benchmark.conformance.toys import SHAPE, Linear
from querybench.methods.oracle import Budget, Oracle
from querybench.methods.registry import get_attack
from querybench.methods.targets.target import Local
from querybench.methods.threat import Threat
from querybench.models.errors import QuerybenchError


def open_oracle(counting="paper", access="scores", budget=10):
    model, spent = Linear(), Budget.open(3, budget, counting)
    return Oracle(Local(model, pass_size=4).asking(), 3, spent, torch.tensor([2, 0]), access), spent, model


def test_each_image_is_charged_for_its_own_points_only():
    oracle, spent, model = open_oracle()
    points = torch.randn(2, 5, *SHAPE, generator=torch.Generator().manual_seed(0), requires_grad=True)
    logits = oracle.scores(points, where=torch.tensor([True, False]))
    oracle.labels(points[:, 0], free=True)
    assert (spent.queries.tolist(), spent.calls.tolist(), model.seen) == ([0, 0, 5], [1, 0, 6], 7)
    assert torch.equal(logits[0], model(points[0])), "probes outside [0, 1] reach the target as they are"
    assert not logits.requires_grad


@pytest.mark.parametrize(("counting", "seen"), [("paper", 22), ("strict", 20)])
def test_a_check_is_free_only_under_paper_counting(counting, seen):
    oracle, _, model = open_oracle(counting)
    oracle.scores(torch.zeros(2, 10, *SHAPE))
    oracle.labels(torch.zeros(2, *SHAPE), free=True)
    assert model.seen == seen
    assert oracle.exhausted.tolist() == [counting == "strict"] * 2


def test_an_exhausted_image_gets_no_more_answers():
    oracle, _, model = open_oracle()
    oracle.scores(torch.zeros(2, 11, *SHAPE))
    oracle.labels(torch.zeros(2, *SHAPE), free=True)
    assert model.seen == 0


def test_a_label_only_attack_gets_no_scores():
    oracle, _, model = open_oracle(access="labels")
    points = torch.ones(2, *SHAPE)
    assert torch.equal(oracle.labels(points), model(points).argmax(1))
    with pytest.raises(QuerybenchError, match="label-only"):
        oracle.scores(points)


def test_projection_is_the_nearest_point_of_the_ball():
    clean = torch.full((2, 1, 1, 2), 0.5)
    moved = clean + torch.tensor([[0.3, -0.4], [0.03, 0.0]]).view(2, 1, 1, 2)
    assert Threat("l2", "untargeted", 0.1).project(moved, clean).flatten() == pytest.approx([0.56, 0.42, 0.53, 0.5])
    assert Threat("linf", "untargeted", 0.1).project(moved, clean).flatten() == pytest.approx([0.6, 0.4, 0.53, 0.5])
    assert torch.equal(Threat("l2", "untargeted").project(clean, clean), clean)


def test_the_margin_is_positive_where_the_goal_is_met():
    logits, classes = torch.tensor([[3.0, 1.0, 0.0], [3.0, 1.0, 0.0]]), torch.tensor([0, 2])
    assert Threat("l2", "untargeted").margin(logits, classes).tolist() == [-2, 3]
    assert Threat("l2", "targeted").margin(logits, classes).tolist() == [2, -3]


@pytest.mark.parametrize(
    ("epsilon", "message"), [(8, "Did you mean 8/255"), (0, "positive"), (float("nan"), "positive")]
)
def test_an_impossible_radius_is_refused(epsilon, message):
    with pytest.raises(QuerybenchError, match=message):
        Threat("linf", "untargeted", epsilon)


def test_an_unknown_attack_gets_a_suggestion():
    with pytest.raises(QuerybenchError, match="Did you mean 'prgf'"):
        get_attack("P-RGF")


def test_single_probes_can_be_left_out_and_only_those_sent_must_fit_the_budget():
    oracle, spent, model = open_oracle(budget=2)
    points = torch.rand(2, 3, *SHAPE, generator=torch.Generator().manual_seed(0))
    logits = oracle.scores(points, where=torch.tensor([[True, False, True], [True, True, True]]))
    assert (spent.calls.tolist(), model.seen, oracle.exhausted.tolist()) == ([0, 0, 2], 2, [False, True])
    assert torch.equal(logits[0, ::2], model(points[0, ::2]))
