"""Compiles a Project into a Graph, without contacting any server."""
