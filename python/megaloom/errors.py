class Error(Exception):
    """What Megaloom raises. `exit_code` is what the command line would exit with."""

    exit_code = 1


class InputError(Error, ValueError):
    """Bad or unsupported input. Whatever was running goes on."""

    exit_code = 2


class MachineError(Error):
    """The machine lacks something: a GPU, its driver, memory, disk or the network."""

    exit_code = 6


class KernelError(Error):
    """A kernel hung, faulted, or had no token to give."""
