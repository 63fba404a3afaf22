"""Stored models."""

from svmcache.io._archive import load, save

__all__ = ["load", "save"]
