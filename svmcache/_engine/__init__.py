"""Kernel SVMs on NumPy alone: no scikit-learn, and no SciPy.

bridge, core   the bindings of the C library
rows           dense and CSR rows, and their empty columns
kernels        a kernel, and the training set that goes with it
training       the solve of every pair of classes
reports        its settings, and how it ended
probability    Platt's sigmoids
fitting        the two together
model          the fitted model, which predicts
schema         the stored form of a model, and the upgrade of older ones
"""
