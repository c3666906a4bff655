"""What comes with a dump that was copied from a terminal or a ticket."""

import re
from collections.abc import Iterator
from itertools import chain

_ABOVE = re.compile(
    r"""(?:[ \t\r]*(?:
        ```.* | \#.*                                      # A Markdown fence, or a comment.
        | [^\n{:]{0,80}(?::[~/\\]\S*)?[$%>#][ ](?:kubectl|k|oc|cat)[ ].*  # The command, after its prompt.
        | (?:Warning|WARNING):[ ].* | [WEI]\d{4}[ ]\d\d:.*  # What kubectl wrote to standard error.
    )?\n)*""",
    re.VERBOSE,
)
_FENCE = re.compile(r"^```.*", re.MULTILINE)


def without_surroundings(chunks: Iterator[str]) -> Iterator[str]:
    """Blank lines take their place, so that an error still names the right line."""
    first = next(chunks, "")
    above = match[0] if (match := _ABOVE.match(first)) else ""
    fenced = "```" in above
    for chunk in chain(["\n" * above.count("\n") + first[len(above) :]], chunks):
        if fenced and (closing := _FENCE.search(chunk)):
            yield chunk[: closing.start()]
            return
        yield chunk
