"""What Framecast raises. Each message gives the cause and, where there is one, the remedy."""


class Error(Exception):
    """The base of all the others."""


class InvalidArgument(Error, ValueError):
    """A name, option, array or call is wrong."""


class Conflict(Error):
    """The request contradicts what the stream already is."""


class Unavailable(Error):
    """This host or build lacks the GPU, interface or transport."""


class Unreachable(Error, ConnectionError):
    """The daemon or a peer does not answer."""


class Exhausted(Error):
    """Memory, or a system limit, ran out."""


class SystemFailure(Error):
    """The operating system, the GPU or the network card failed."""


class Denied(Error, PermissionError):
    """The daemon does not know this client, or gives it no such right."""


class TimedOut(Error, TimeoutError):
    """Nothing yet, and the call may be repeated. For a publisher, this is back-pressure."""


class Ended(Error, EOFError):
    """The stream or channel is over, or this end of it was closed. Iteration just stops."""


class Failed(Error):
    """The stream or channel broke, and stays broken."""


class FramesLost(Failed):
    """A lossless subscriber has lost frames, and its publishers have not failed."""


# In the order of the C++ ErrorCode.
BY_CODE = (
    InvalidArgument,
    Conflict,
    Unavailable,
    Unreachable,
    Exhausted,
    SystemFailure,
    Denied,
    TimedOut,
    Ended,
    Failed,
)
