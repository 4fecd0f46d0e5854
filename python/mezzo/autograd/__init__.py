"""Gradients on request, and custom functions."""
