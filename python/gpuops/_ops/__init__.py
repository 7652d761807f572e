"""Typed, documented wrappers of the native ops, one module for each family."""
