"""Runs of an agent: their steps, heartbeats and loops."""
