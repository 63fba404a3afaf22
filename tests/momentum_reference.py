"""Unified momentum in its defining form, and known iterates, for both implementations."""

# On theta^2 / 2 from 1, with a step of 0.1 and beta 0.9, by s.
ITERATES = {
    0: [0.9, 0.72, 0.486, 0.2268, -0.02916],
    0.5: [0.855, 0.645525, 0.4018714, 0.1533604, -0.0744525],
    1: [0.81, 0.5751, 0.327321, 0.0938879, -0.1045817],
}


def defining_form(theta, gradient, steps, beta, s):
    """Yield the iterates for `gradient(t, theta)` and a sequence of step sizes."""
    u = theta
    for t, step in enumerate(steps):
        g = gradient(t, theta)
        new_u = theta - s * step * g
        theta, u = theta - step * g + beta * (new_u - u), new_u
        yield theta
