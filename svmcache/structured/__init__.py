"""Structured prediction: sequences, label sets and outputs under linear constraints.

A model (`_chain`, `_multilabel`, `_program`) turns examples into a `_task.Task`, on which an
estimator (`_estimators`) runs a schedule (`_training`) of compiled passes (`_core`).
"""

from svmcache.structured._chain import Chain
from svmcache.structured._estimators import StructuredPerceptron, StructuredSVM
from svmcache.structured._multilabel import MultiLabel
from svmcache.structured._program import Program, ProgramModel

__all__ = [
    "Chain",
    "MultiLabel",
    "Program",
    "ProgramModel",
    "StructuredPerceptron",
    "StructuredSVM",
]
