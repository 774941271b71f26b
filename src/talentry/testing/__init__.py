"""Tools for testing your agents: fake models, recordings, assertions on traces, and evaluations."""

from talentry.testing.assertions import assert_answer, assert_called, assert_not_called, assert_refused, assert_waiting
from talentry.testing.cases import Case, read_cases
from talentry.testing.evaluation import Report, Trial, evaluate
from talentry.testing.hostile import HostileModel, attack
from talentry.testing.isolation import use_model
from talentry.testing.recording import RecordingError, record, replay
from talentry.testing.scripted import ScriptedModel, call

__all__ = [
    "Case",
    "HostileModel",
    "RecordingError",
    "Report",
    "ScriptedModel",
    "Trial",
    "assert_answer",
    "assert_called",
    "assert_not_called",
    "assert_refused",
    "assert_waiting",
    "attack",
    "call",
    "evaluate",
    "read_cases",
    "record",
    "replay",
    "use_model",
]
