"""Jinja2 templates for rendered text."""
