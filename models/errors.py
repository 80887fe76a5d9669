"""Errors that are addressed to the user."""

import difflib
from collections.abc import Iterable


class QuerybenchError(Exception):
    """Says what is wrong and how to fix it. The command line and the plugin show it without a traceback."""


class UnavailableError(QuerybenchError):
    """Something has to be downloaded or trained first. A cell that needs it skips."""


def unknown_name(kind: str, name: str, known: Iterable[str], fix: str) -> QuerybenchError:
    closest = difflib.get_close_matches(name.lower(), list(known), n=1)
    suggestion = f" Did you mean {closest[0]!r}?" if closest else ""
    return QuerybenchError(f"There is no {kind} named {name!r}.{suggestion} {fix}")


USER_ERRORS = (QuerybenchError, OSError)


def explain(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{error}. Check that the path is a folder or file that you may use, and that its disk has room."
    return str(error)
