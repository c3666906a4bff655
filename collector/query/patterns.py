"""What similar incidents share: a workload's name and a reason, with `#` for the parts that vary.

A pattern is made from what every release has stored, and the store matches it with a regular expression. The
expressions are valid in both Python and PostgreSQL.
"""

import re
from functools import lru_cache

from collector.incidents.model.causes import Cause

WILDCARD = "#"
# Tools create thousands of these kinds, each with a unique name.
SHORT_LIVED_KINDS = ("Pod", "Job")
# A UUID, a number, a suffix from Kubernetes, a hash, or random letters and digits. Words such as gpt2 are not.
_GENERATED = (
    "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9]+|[bcdfghjklmnpqrstvwxz2456789]{5}"
    "|(?=[a-z]{0,63}[0-9])(?:[0-9a-f]{6,64}|[bcdfghjklmnpqrstvwxz2456789]{6,10})"
    "|(?=[a-z0-9]{6})(?=[a-z]{0,20}[0-9]{1,20}[a-z]{1,20}[0-9])[a-z0-9]{6,20}"
)
_GENERATED_PART = re.compile(rf"(?<=-)(?:{_GENERATED})(?=-|$)")
_MAX_WILDCARDS, _MAX_REASON = 4, 300
_NUMBER, _QUOTED = re.compile(r"(?<![\w.-])[0-9]+(?![\w.-])"), re.compile(r'"[^"]*"')
_FIRST_CLAUSE = re.compile(r': .{1,120}?(?:[,;]|\.(?= |$)|":|request:|(?= \())|: .{1,120}')
# The other causes have only one reason.
_REASONS: dict[str, re.Pattern[str]] = {
    Cause.UNSCHEDULABLE: _FIRST_CLAUSE,
    Cause.SCHEDULER_ERROR: _FIRST_CLAUSE,
    Cause.CREATION_REFUSED: _FIRST_CLAUSE,
    Cause.KUBELET_ADMISSION: re.compile(r"with \w{1,80}:"),
    Cause.TAINT_EVICTION: re.compile(r"noexecute taint.{0,300}?\.(?= |$)", re.IGNORECASE),
    Cause.RUNTIME_OOM: re.compile(r"because .{1,120}"),
}
CAUSES_WITH_REASONS = (*_REASONS, Cause.QUEUED)
# The queue, and the reason up to its first number or punctuation. The words between them say how the wait ended.
_QUEUE_AND_REASON = re.compile(
    r"(in (?:the volcano |local|cluster)queue [-\w.]{0,253}\w|as a gang)[^:]{0,80}(: [^0-9,;(.]{0,120})(.?)",
    re.IGNORECASE,
)
_SOME_WORDS = "..."


def name_pattern(name: str) -> str:
    """etl-17-orders becomes etl-#-orders, and job17 becomes job#."""
    if "-" in name:
        return _GENERATED_PART.sub(WILDCARD, name[:253], _MAX_WILDCARDS)
    stem = name.rstrip("0123456789")
    return name if stem == name else stem + WILDCARD


def name_expression(pattern: str) -> str:
    """Only a wildcard where `name_pattern` could put one is special, which keeps the matching linear."""
    if "-" not in pattern and pattern.endswith(WILDCARD):
        return f"^{re.escape(pattern[:-1])}[0-9]+$"
    parts = re.split(f"(?<=-){WILDCARD}(?=-|$)", pattern, maxsplit=_MAX_WILDCARDS)
    return f"^{f'(?:{_GENERATED})'.join(map(re.escape, parts))}$"


def reason_of(cause: str, summary: str) -> str:
    """The words of the summary that tell this failure from others of its cause, or "" if there are none."""
    if cause == Cause.UNSCHEDULABLE and (reasons := summary.partition(" available (")[2]):
        return _of_scheduler(reasons.removesuffix("."))
    if cause == Cause.QUEUED and (parts := _QUEUE_AND_REASON.search(summary)):
        queue, reason, end = parts.groups()
        return f"{queue}{_SOME_WORDS}{reason}{WILDCARD if end.isdigit() else end}"
    match = (expression := _REASONS.get(cause)) and expression.search(summary)
    return _NUMBER.sub(WILDCARD, match[0]) if match else ""


@lru_cache(maxsize=1024)
def _of_scheduler(reasons: str) -> str:
    """The counts of nodes change during a storm, and each replica has its own volume claim."""
    return _NUMBER.sub(WILDCARD, _QUOTED.sub(f'"{WILDCARD}"', f"({reasons}"))[:_MAX_REASON]


def reason_expression(reason: str) -> str:
    """For text in lower case. The parentheses and the punctuation of a reason keep it from matching a longer one."""
    wildcards = {f'"{WILDCARD}"': '"[^"]*"', WILDCARD: "(?<![0-9])(?:[0-9]+|#)(?![0-9])"}
    parts = re.split(f"({'|'.join(wildcards)})", reason.lower())
    expression = "".join(wildcards.get(part) or re.escape(part) for part in parts)
    # Only the first is special, which keeps the matching linear. The name before it must end there.
    return expression.replace(re.escape(f"{_SOME_WORDS}:"), r"(?![-a-z0-9]|\.[a-z0-9])[^:]{0,80}:", 1)


def describe_reason(reason: str) -> str:
    words = reason[1:].removesuffix(")") if reason.startswith("(") else reason
    words = re.sub(f"(^|; ){WILDCARD} ", r"\1", words.replace(f"{_SOME_WORDS}:", ":"))
    return words.strip(":;,.( ").replace(WILDCARD, "*")
