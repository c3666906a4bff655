"""The errors that are shown to a user."""

_MAX_PHRASE_LENGTH = 300


class InquestError(Exception):
    """An error that the user can fix. The text is one line, with the cause and the fix."""

    exit_code = 2


class NotFound(InquestError):
    """The command ran, but did not find what the user asked for."""

    exit_code = 1


class ServerUnavailable(InquestError):
    """A retry may succeed."""

    def __init__(self, problem: str, fix: str = "") -> None:
        super().__init__(f"{problem}; {fix}" if fix else problem)
        self.problem = problem


def error_text(error: BaseException) -> str:
    """Shortens a library's error to a phrase for use inside an `InquestError`."""
    return " ".join(str(error).split())[:_MAX_PHRASE_LENGTH].rstrip(".") or type(error).__name__
