"""Decoration, modules, compilation on demand and launching."""
