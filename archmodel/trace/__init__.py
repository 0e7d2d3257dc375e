"""Traces: our own format, and readers of other tools' files."""
