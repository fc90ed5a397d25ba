"""Runs the operations of a plan under the lock, and heals after a run that died."""
