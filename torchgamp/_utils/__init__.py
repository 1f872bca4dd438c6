"""Helpers that know nothing of message passing."""
