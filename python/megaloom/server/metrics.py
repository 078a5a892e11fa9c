"""What /metrics shows, in Prometheus' format."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from megaloom.engine import Engine

_SECONDS = [base * scale for scale in (1e-3, 1e-2, 0.1, 1, 10) for base in (1, 2, 5)]


class Metrics(Collector):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        own = self.registry = CollectorRegistry()
        own.register(self)
        ProcessCollector(registry=own)
        self.responses = Counter("megaloom_responses", "HTTP responses", ["status"], registry=own)
        self.finished = Counter("megaloom_finished", "Sequences that have ended", ["reason"], registry=own)
        self.prompt_tokens = Counter("megaloom_prompt_tokens", "Tokens of prompts", registry=own)
        self.output_tokens = Counter("megaloom_output_tokens", "Tokens generated", registry=own)
        self.first_token = Histogram(
            "megaloom_first_token_seconds", "From arrival to the first token", buckets=_SECONDS, registry=own
        )
        self.per_token = Histogram(
            "megaloom_per_token_seconds", "A sequence's mean time between tokens", buckets=_SECONDS, registry=own
        )

    def collect(self) -> Iterator[Metric]:
        now = self._engine.statistics()
        yield GaugeMetricFamily("megaloom_healthy", "1 if /health answers 200", self._engine.failure is None)
        yield GaugeMetricFamily("megaloom_running", "Sequences that have a slot", now.running)
        yield GaugeMetricFamily("megaloom_waiting", "Sequences that wait for one", now.waiting)
        yield GaugeMetricFamily("megaloom_pages", "Of the KV cache", now.pages)
        yield GaugeMetricFamily("megaloom_free_pages", "That no sequence holds", now.free_pages)
        yield GaugeMetricFamily("megaloom_cached_pages", "That hold a prefix to share", now.cached_pages)
        yield CounterMetricFamily("megaloom_preemptions", "Times that a sequence gave up its pages", now.preemptions)
        yield CounterMetricFamily("megaloom_cached_tokens", "Of prompts, from the prefix cache", now.cached_tokens)
        yield CounterMetricFamily("megaloom_drafted_tokens", "That speculative decoding checked", now.drafted_tokens)
        yield CounterMetricFamily("megaloom_accepted_tokens", "Of those, the right ones", now.accepted_tokens)
