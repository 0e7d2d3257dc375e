"""The errors that users see, each as one line."""


class InputError(ValueError):
    """Bad input. The message names the file, the place and the cause. Exit status 2."""


class StallError(RuntimeError):
    """The simulated machine has work left and no way to go on. Exit status 1."""


class NotApplicableError(InputError):
    """A scheme cannot run on this machine or workload; `--scheme all` lists it as skipped."""
