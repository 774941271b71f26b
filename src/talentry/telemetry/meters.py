"""Durations, tokens and refusals as metrics."""

from opentelemetry.metrics import Meter

from talentry.session.observers import Activity
from talentry.telemetry import conventions as names
from talentry.telemetry.conventions import Attributes


class Meters:
    def __init__(self, meter: Meter) -> None:
        self._durations = {
            kind: [
                meter.create_histogram(name, "s", explicit_bucket_boundaries_advisory=names.SECONDS_BUCKETS)
                for name in metrics
            ]
            for kind, metrics in names.DURATIONS.items()
        }
        self._totals = {
            field: meter.create_counter(names.TOKEN_COUNTER.format(name), "{token}")
            for field, name in names.TOKEN_KINDS.items()
        }
        self._sizes = meter.create_histogram(
            names.TOKEN_HISTOGRAM, "{token}", explicit_bucket_boundaries_advisory=names.TOKEN_BUCKETS
        )
        self.refusals = meter.create_counter(names.REFUSALS, "{call}", "Calls that were not allowed to run.")

    def measure(self, activity: Activity, seconds: float, attributes: Attributes) -> None:
        labels = {name: attributes[name] for name in names.METRIC_ATTRIBUTES if name in attributes}
        for histogram in self._durations[activity.kind]:
            histogram.record(seconds, labels)
        if activity.reply and (usage := activity.reply.usage).total_tokens:
            self._sizes.record(usage.input_tokens, labels | {names.TOKEN_TYPE: "input"})
            self._sizes.record(usage.output_tokens, labels | {names.TOKEN_TYPE: "output"})
            for field, counter in self._totals.items():
                if count := getattr(usage, field):
                    counter.add(count, labels | names.TOKEN_MODALITY)
