"""The two ways in which firma-net fails. Their text is for the user, and is shown without a traceback."""


class InputError(ValueError):
    """Something that the user supplied is wrong. Nothing has been written."""


class RunError(RuntimeError):
    """A run could not go on."""
