"""Machinery that several schemes share."""
