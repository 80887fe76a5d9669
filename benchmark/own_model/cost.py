"""What a request can cost at most and is likely to, which is known before anything is spent."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from querybench.benchmark.engine.canaries import CALLS_BETWEEN_CHECKS, CANARIES
from querybench.benchmark.engine.starts import BLEND_ROUNDS, BLENDS_PER_ROUND
from querybench.benchmark.engine.verification import Rules
from querybench.benchmark.engine.white_box import MOST_CALLS
from querybench.benchmark.own_model.examination import examine
from querybench.benchmark.own_model.learning import STOLEN, stealing_queries
from querybench.benchmark.own_model.options import ModelSpec, Options
from querybench.benchmark.own_model.request import Request
from querybench.benchmark.own_model.rivals import MOST_RACED
from querybench.benchmark.own_model.sample import FEWEST_SCREENED, STARTS_TRIED
from querybench.benchmark.own_model.target import OwnModel
from querybench.benchmark.training.consent import DeclinedError, agrees
from querybench.benchmark.training.costs import describe_duration
from querybench.methods.attack import Attack
from querybench.methods.attacks.transfer import Transfer
from querybench.methods.targets.meter import CapReachedError
from querybench.methods.targets.precision import true_float32
from querybench.models.training.recipe import PERIODS

ASKS_ABOVE = 100_000  # calls to a service
TEST_QUESTIONS = 400  # of the examination, the fingerprint, compiling and choosing the canaries
# Other feedings race ours in a few heats, and the best four on the first images.
HEAT_CALLS, FINALISTS = 500, 4
CALLS_FOR_A_QUERY = 4  # By the paper's count, the Simulator Attack makes five free checks for two queries.
# A rule of thumb for a model with no defence: this share of the images takes the whole budget, and the others so much.
HOLDING_OUT, CALLS_TO_FALL = 0.1, 500
USUAL_TEST_QUESTIONS = 50
BEFORE_ATTACKS = "screening", "starts", "training"


@dataclass(frozen=True)
class Cost:
    most_calls: int
    seconds: float  # for so many
    likely_calls: int
    likely_seconds: float
    calls_made: int  # by the dry run itself
    parts: dict[str, int]  # of the most calls, without a cap

    def __str__(self) -> str:
        parts = ", ".join(f"{name} {calls:,}" for name, calls in self.parts.items())
        capped = ", where --max-calls stops it" if self.most_calls < sum(self.parts.values()) else ""
        learning = "Training a substitute takes time on top: minutes, if in full. " * ("training" in self.parts)
        return (
            f"This run makes at most {self.most_calls:,} calls{capped} ({parts}). At the speed of the test questions "
            f"those take about {describe_duration(self.seconds)}, and a robust model comes near that. The likely time "
            f"is {describe_duration(self.likely_seconds)}, for {self.likely_calls:,} calls, if {100 * HOLDING_OUT:g} % "
            f"of the images hold out and the others fall after {CALLS_TO_FALL} calls: a rule of thumb for no defence. "
            f"{learning}Nothing was attacked, and the model was asked only its test questions: "
            f"{self.calls_made:,} calls."
        )


def most_calls(request: Request, model: OwnModel, classes: int | None = None) -> dict[str, int]:
    """By purpose. A service's retries come on top, and so does repetition where a randomised model is checked."""
    options, offered, attacks = request.options, len(request.offer), request.attacks()
    images, for_a_query = min(options.images, offered), CALLS_FOR_A_QUERY if options.counting == "paper" else 1

    def for_an_image(attack: Attack[Any]) -> int:
        return 1 if isinstance(attack, Transfer) and not model.randomised else for_a_query * options.max_queries

    seeking = sum(request.threat.goal in attack.traits.starts_adversarial for attack in attacks)
    stolen = {role for attack in attacks for role in attack.traits.networks if role in STOLEN}
    for_a_class = STARTS_TRIED + BLEND_ROUNDS * (BLENDS_PER_ROUND + 1)
    rules = Rules.of(model, sound=options.counting != "paper")
    parts = {
        "screening": TEST_QUESTIONS + offered + HEAT_CALLS + FINALISTS * min(offered, MOST_RACED),
        "starts": seeking * (images + min(images, classes or images) * for_a_class),
        "training": sum(stealing_queries(role, options.train, model if classes else None) for role in stolen),
        "attacks": images * sum(map(for_an_image, attacks)),
        "verification": images * len(attacks) * rules.calls,
        "white-box PGD": 0 if model.opened.service else 1 + images * MOST_CALLS,
    }
    if not model.opened.registered:
        checks = math.ceil(sum(parts.values()) / CALLS_BETWEEN_CHECKS) + len(attacks) + PERIODS * len(stolen) + 2
        parts["canaries"] = CANARIES * checks
    return {name: calls for name, calls in parts.items() if calls}


def likely_calls(options: Options, most: dict[str, int]) -> dict[str, int]:
    """By purpose, for a model that is fed rightly and has no defence."""
    share = HOLDING_OUT + (1 - HOLDING_OUT) * min(1, CALLS_TO_FALL / options.max_queries)
    likely = most | {name: math.ceil(share * most[name]) for name in ("attacks", "canaries") if name in most}
    return likely | {"screening": min(most["screening"], USUAL_TEST_QUESTIONS + max(FEWEST_SCREENED, options.images))}


@contextmanager
def explaining_the_cap(request: Request, model: OwnModel) -> Iterator[None]:
    """For the calls before the first attack, which leave no partial result."""
    try:
        yield
    except CapReachedError as error:
        most = most_calls(request, model)
        likely = likely_calls(request.options, most)
        usual, enough = (sum(each.get(name, 0) for name in BEFORE_ATTACKS) for each in (likely, most))
        raise CapReachedError(
            f"--max-calls {request.options.max_calls} ran out before the first attack. Screening and preparing take "
            f"about {usual:,} calls and at most {enough:,}, and the whole run about {sum(likely.values()):,}. The "
            "cap counts all tries of a command, so run the same one with a higher cap to go on."
        ) from error


def ask_if_costly(request: Request, model: OwnModel) -> None:
    if not model.opened.service or request.options.yes or request.options.max_calls:
        return
    if (calls := sum(most_calls(request, model).values())) > ASKS_ABOVE:
        estimate = f"This run may send {calls:,} images to {model.ingredient.name}."
        if not agrees(estimate):
            raise DeclinedError(f"{estimate} Pass --yes to allow that, or set a cap with --max-calls.")


def dry_run(spec: ModelSpec, request: Request) -> Cost:
    options = request.options
    with ExitStack() as cleanup, true_float32(request.device):
        model = request.open(spec, cleanup)
        cleanup.enter_context(model.meter.allowing(options.max_calls))
        cleanup.enter_context(explaining_the_cap(request, model))
        before = model.meter.calls
        examine(model, request.offer)
        questions, began = model.examined.questions, time.perf_counter()
        model(questions)  # once more, as the first answers include loading and warming up
        seconds = (time.perf_counter() - began) / len(questions)
    if service := model.opened.service:
        requests = math.ceil(len(questions) / service.batch_size)
        seconds *= min(1, requests / service.concurrency)
        seconds = max(seconds, 1 / (service.rate * min(service.batch_size, options.images)) if service.rate else 0)
    parts = most_calls(request, model, model.reading.classes)
    both = parts, likely_calls(options, parts)
    most, likely = (min(sum(each.values()), options.max_calls or sum(each.values())) for each in both)
    return Cost(most, most * seconds, likely, likely * seconds, model.meter.calls - before, parts)
