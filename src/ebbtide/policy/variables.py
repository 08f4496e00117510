"""`${NAME}` from the environment."""

import os
import re

from ebbtide.policy.faults import Fault

_VARIABLE = re.compile(r"\$\{(?:([A-Za-z_][A-Za-z0-9_]*)\})?")


def has_variables(text: str) -> bool:
    return "${" in text


def expand(text: str) -> str:
    return _VARIABLE.sub(_look_up, text)


def _look_up(match: re.Match[str]) -> str:
    if not match[1]:
        raise Fault("a variable is written ${NAME}, with only letters, digits and '_' and no default")
    # Secrets that come from files often end in a newline.
    value = os.environ.get(match[1], "").rstrip("\r\n")
    if not value:
        # An empty one would turn ${VOLUME}/archive into another folder.
        raise Fault(f"the environment variable {match[1]} is not set, or is empty; set it and try again")
    return value
