"""The one exception that users are meant to see."""


class AnatomarkError(ValueError):
    """Input that cannot be used. The message is one line that names the cause and, where there is one, the mend."""
