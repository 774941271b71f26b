"""Appends a session's events to its store, and folds them into history, evidence and open calls."""
