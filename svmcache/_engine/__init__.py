"""SVMs on NumPy alone: no scikit-learn, and no SciPy.

bridge            what the bindings share
core              the binding of the kernel solver and predictor
rows              dense and CSR rows, and their empty columns
kernels, gamma    a kernel, and the training set that goes with it
training          the solve of every pair of classes
reports           its settings, and how it ended
probability       Platt's sigmoids, which `temperature` sharpens
fitting           a whole fit: the solve and its probabilities
model             the fitted model, which predicts
schema            the stored form of a model, and the upgrade of older ones
linear_training   a linear SVM's fit, through the binding `linear_core`
threads           how many a call may use
progress          the bar behind `verbose`
"""
