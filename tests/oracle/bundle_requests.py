"""A bundle's requests against transformers, which is fed the tokens that they generated."""

import math
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import torch
from transformers import RepetitionPenaltyLogitsProcessor

from bundle_steps import PROMPT, Reference, allocate_model
from bundles import Finding

SEQUENCES = 2  # that run at once, so that requests with different settings share steps and inherit each other's slots
NEW, TOP = 24, 5
CONTEXT = 256
TEMPERATURE, MIN_P = 0.7, 0.2
PATIENCE = 60  # seconds without an event, after which a request counts as lost

Settings = dict[str, Any]


def next_events(model: Any) -> list[Any]:
    if not (events := model.poll(PATIENCE)):
        raise TimeoutError(f"no event in {PATIENCE} seconds")
    return list(events)


def events_of(model: Any, requests: Sequence[int]) -> list[list[Any]]:
    events: dict[int, list[Any]] = {request: [] for request in requests}
    while not all(own and own[-1].finish for own in events.values()):
        for event in next_events(model):
            events[event.request].append(event)
    return list(events.values())


class Replay:
    """transformers' logits at every position of a finished request."""

    def __init__(self, reference: Reference, prompt: list[int], events: Sequence[Any]) -> None:
        self.output = torch.tensor([event.token for event in events if not event.is_prompt])
        self.tokens = torch.cat([torch.tensor(prompt), self.output])
        self.logits, rounded = (logits.cpu() for logits in reference.logits_of(self.tokens[:-1]))
        self.allowed = 2 * float((rounded - self.logits).abs().max())

    def scores(self, index: int, settings: Settings) -> torch.Tensor:
        """From which new token `index` is drawn, in the order that api.h gives."""
        position = len(self.tokens) - len(self.output) + index
        scores = self.logits[position - 1].clone()
        for token, bias in settings.get("logit_bias", {}).items():
            scores[token] += bias
        penalize = RepetitionPenaltyLogitsProcessor(settings.get("repetition_penalty", 1.0))
        scores = penalize(self.tokens[None, :position], scores[None])[0]
        counts = self.output[:index].bincount(minlength=len(scores))
        return (
            scores - settings.get("presence_penalty", 0) * (counts > 0) - settings.get("frequency_penalty", 0) * counts
        )

    def shortfall(self, settings: Settings) -> float:
        """The most by which a new token's score lies below the best."""
        rows = (self.scores(index, settings) for index in range(len(self.output)))
        return max(float(scores.max() - scores[token]) for scores, token in zip(rows, self.output, strict=True))


def penalty_settings(reference: Reference, prompt: list[int]) -> dict[str, Settings]:
    """Biases favour a few tokens, half of them in the prompt, so that tokens repeat and every penalty bites.

    Three penalties at once soon use up the favoured tokens, after which presence would change nothing. So they get
    more of them, on a steeper slope.
    """
    unseen = [token for token in range(2 * PROMPT) if token not in prompt]
    gentle = {token: 3.0 + index / 4 for index, token in enumerate([*prompt[:4], *unseen[:4]])}
    steep = {token: 3.0 + index / 2 for index, token in enumerate([*unseen[:8], *prompt[:8]])}
    penalties = {"repetition_penalty": 1.4, "presence_penalty": 1.5, "frequency_penalty": 0.6}
    return {
        "bans": {"logit_bias": dict.fromkeys(reference.logits[0].topk(32).indices.tolist(), -math.inf)},
        "repetition_penalty alone": {"repetition_penalty": 1.8},
        **{f"{name} with biases": {name: value, "logit_bias": gentle} for name, value in penalties.items()},
        "all penalties with biases": {"logit_bias": steep, **penalties},
    }


def judge_penalties(name: str, settings: Settings, replay: Replay) -> Finding:
    """Without any one of the settings the same tokens must fail, or they would prove nothing about it."""
    shortfall = replay.shortfall(settings)
    without = min(replay.shortfall({key: settings[key] for key in settings.keys() - {left}}) for left in settings)
    return Finding(
        len(replay.output) == NEW and shortfall <= replay.allowed < without,
        f"{name}: {len(replay.output)} tokens are within {shortfall:.2g} of the best score, and {replay.allowed:.2g} is"
        f" allowed; with a setting left out, {without:.2g}",
    )


def judge_min_p(replay: Replay) -> Finding:
    """Draws must come near the cut as well, or one that is too tight would pass."""
    depth, cut = replay.shortfall({}), -TEMPERATURE * math.log(MIN_P)
    return Finding(
        0.8 * cut <= depth <= cut + replay.allowed,
        f"min_p: draws reach {depth:.3f} below the best logit; the cut is at {cut:.3f}, within {replay.allowed:.2g}",
    )


def judge_logprobs(events: Sequence[Any], replay: Replay) -> Iterator[Finding]:
    told = [(event.position, event.token, event.is_prompt, len(event.top_logprobs)) for event in events]
    wanted = [(position, token, position < PROMPT, TOP) for position, token in enumerate(replay.tokens.tolist())][1:]
    yield Finding(told == wanted, f"log-probabilities come for {len(told)} of {len(wanted)} tokens, in order")
    if told != wanted:
        return
    expected = replay.logits.log_softmax(-1)
    errors = (
        torch.tensor([event.logprob for event in events]) - expected.gather(1, replay.tokens[1:, None]).T[0]
    ).abs()
    yield Finding.of_error("log-probabilities of the prompt", float(errors[: PROMPT - 1].max()), replay.allowed)
    yield Finding.of_error("log-probabilities of the output", float(errors[PROMPT - 1 :].max()), replay.allowed)
    tokens = torch.tensor([list(event.top_logprobs) for event in events])
    values = torch.tensor([list(event.top_logprobs.values()) for event in events])
    by_token, by_rank = values - expected.gather(1, tokens), values - expected.topk(TOP).values
    yield Finding.of_error(f"the top {TOP}", float(torch.cat([by_token, by_rank]).abs().max()), replay.allowed)


def check_settings(wrapper: ModuleType, reference: Reference) -> Iterator[Finding]:
    model = allocate_model(wrapper, reference.checkpoint, SEQUENCES, CONTEXT)
    prompt = reference.tokens[:PROMPT].tolist()
    penalized = penalty_settings(reference, prompt)
    sampling = wrapper.Sampling(temperature=TEMPERATURE, seed=1)
    drawn = {"sampling": sampling, "min_p": MIN_P}
    # No setting may change a log-probability.
    scored = {"sampling": sampling, "prompt_logprobs": True, "top_logprobs": TOP} | penalized[
        "all penalties with biases"
    ]
    briefly_scored = {"logprobs": True}
    requests = [
        model.submit(prompt, NEW, ignore_eos=True, **{"repetition_penalty": 1.0} | settings)
        for settings in (drawn, scored, briefly_scored, *penalized.values())
    ]
    of_drawn, of_scored, of_briefly_scored, *of_penalized = events_of(model, requests)
    for (name, settings), events in zip(penalized.items(), of_penalized, strict=True):
        yield judge_penalties(name, settings, Replay(reference, prompt, events))
    yield judge_min_p(Replay(reference, prompt, of_drawn))
    yield from judge_logprobs(of_scored, Replay(reference, prompt, of_scored))
    replay = Replay(reference, prompt, of_briefly_scored)
    expected = replay.logits[PROMPT - 1 :].log_softmax(-1).gather(1, replay.output[:, None])[:, 0]
    error = (torch.tensor([event.logprob for event in of_briefly_scored]) - expected).abs().max()
    yield Finding.of_error("log-probabilities of the output alone", float(error), replay.allowed)


def check_lifecycle(wrapper: ModuleType, reference: Reference) -> Iterator[Finding]:
    model = allocate_model(wrapper, reference.checkpoint, SEQUENCES, CONTEXT)
    model.set_wait_limit(30)
    prompt = reference.tokens[:PROMPT].tolist()

    def serve(**settings: Any) -> list[Any]:
        return events_of(model, [model.submit(prompt, 2, ignore_eos=True, **settings)])[0]

    forced = {"logit_bias": {7: 1e4}}
    whole, stopped, unshared = serve(**forced), serve(**forced, stop_tokens=[7]), serve(skip_prefix_cache=True)
    ends = [(len(events), events[-1].token, events[-1].finish.name) for events in (whole, stopped)]
    yield Finding(ends == [(2, 7, "LENGTH"), (1, 7, "STOP")], f"without and with a stop token, the ends are {ends}")
    cached = [events[-1].cached_tokens for events in (whole, stopped, unshared)]
    full_pages = 0 if reference.is_recurrent else (PROMPT - 1) // model.info.page_tokens * model.info.page_tokens
    yield Finding(cached == [0, full_pages, 0], f"cached tokens at first, again, and when skipped: {cached}")

    # It cannot end unpolled, since it is given its pages as it grows.
    request = model.submit(prompt, CONTEXT - PROMPT, ignore_eos=True)
    waiting = model.statistics().waiting
    next_events(model)
    model.cancel(request)
    last, after = events_of(model, [request])[0][-1], model.statistics()
    yield Finding(
        (waiting, last.finish.name, after.running, after.free_pages) == (1, "CANCELLED", 0, after.pages),
        f"a running request is {last.finish.name} at position {last.position}, and leaves {after.free_pages} of"
        f" {after.pages} pages free",
    )
