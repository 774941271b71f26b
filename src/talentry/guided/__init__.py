"""Guided mode: a Model wrapper that chooses tools for models too small to do so."""

from talentry.guided.model import GuidedModel

__all__ = ["GuidedModel"]
