"""`tokenthrift evaluate`: the comparison of `proxy.evaluation`, fed from a file of requests."""


class EvaluationError(Exception):
    """Why an evaluation cannot start or go on, in words for the user."""
