"""Finds the places where a sentence names an object of another namespace, and removes the name.

The first pass goes by form, because an incident without its evidence, or a quoted message, has no data to go by.
So Inquest's sentences must name an object that can be in another namespace in one of these forms:

    pod NS/NAME    Pod NS/NAME    NS/NAME    the disruption budget NS/NAME    with UID UID
    Kind/NAME in NS    Kind/NAME in namespace NS

A user is named as `by user "NAME"`, `as user "NAME"` or `Ask user "NAME"`.

The second pass hides the names that the bundle holds as data, whatever words stand around them.
"""

import re
from collections.abc import Callable, Collection, Set
from itertools import pairwise

from collector.kube.audit import SERVICE_ACCOUNT
from collector.privacy import vocabulary, wording_0_1_0
from collector.privacy.fields import HIDDEN as HIDDEN

_LABEL = r"[a-z0-9][a-z0-9-]{0,62}"
_NAME = r"[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?"
_START = r"(?<![\w./@-])"
# The lookahead excludes a path, a label with its value, a taint with its effect, and an image with its tag.
_QUALIFIED = rf"{_START}(?P<namespace>{_LABEL})/(?P<name>{_NAME})(?![\w=@-]|[.:/]\w)"
_IDIOM = rf"(?:{'|'.join(vocabulary.IDIOMS)}|(?:linux|windows)/(?:amd|arm)64)(?![\w-])"
_LOOK_ALIKES = (
    r"\b\d+/\d+ (?:nodes|tasks)\b|:\d+/"
    rf"""|\b(?:[iI]mage \\?"|Insufficient |nodeSelector |taint \{{?)[\w./:@-]+|{wording_0_1_0.LOOK_ALIKES}"""
)
_UID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
USER = r'(?<=(?:by|as|sk) user ")[^"]{1,253}(?=")'
_FORMS = {
    "user": rf"(?=(?:{SERVICE_ACCOUNT}(?P<user_namespace>{_LABEL}):)?){USER}",
    "look_alike": _LOOK_ALIKES,
    "workload": rf"{_START}[A-Z]\w*/\S{{1,253}} in (?:namespace )?(?P<workload_namespace>{_LABEL})",
    "qualified": rf"(?P<noun>\b(?:[Pp]od|the disruption budget) )?(?!{_IDIOM}){_QUALIFIED}",
    "kubelet_pod": rf"{_START}{_NAME}_(?P<pod_namespace>{_LABEL})\([\w-]+\)",
    # Redaction may have replaced the account's name.
    "account": rf"\b{SERVICE_ACCOUNT}(?P<account_namespace>{_LABEL}):(?:{_NAME})?",
    "service": rf"(?<![\w.-])(?:{_LABEL}\.){{1,2}}(?P<service_namespace>{_LABEL})\.svc\b",
    "quoted": rf'(?<=namespace ")(?P<quoted_namespace>{_LABEL})(?=")',
    "uid": rf"{_START}{_UID}|(?<=with UID )[\w-]+|(?<=Preempted by pod )[\w-]+(?= on node)",
    # Other schedulers name the preemptor's application or queue, which often contains the name of the namespace.
    "preemptor": r'(?<=Preempted by )(?!(?:pod [\w-]+|a pod|[^\s/]+/\S+) on node)[^"]+|(?<=preemptor path: )[^\s;"]+',
    "process": r"(?<=victim process: ).{1,64}?(?=, pid: |\"|$)",
    # A long list can be truncated before the slash that marks a word as a namespace.
    "truncated": rf"{_START}{_LABEL}/?(?=\.\.\.)",
}
_ANY_FORM = "|".join(f"(?P<{form}>{pattern})" for form, pattern in _FORMS.items())
# No form starts inside a word. Testing that first saves most of the work.
_MENTION = re.compile(rf"(?:(?<![A-Za-z0-9])|(?=:))(?:{_ANY_FORM})")
_HINT = re.compile(r'[/_]|\.\.\.|\.svc|serviceaccount:|(?:namespace|user) "|UID |[Pp]reempt|victim|-[0-9a-f]{4}-')
_NAMESPACE_GROUPS = [group for group in _MENTION.groupindex if group.endswith("namespace")]
# A label, taint or selector stays whole. A team often gives its nodes and its namespace the same name.
_LABEL_OR_PATH = re.compile(
    rf"(?:taint )?\{{[\w./-]+: [\w.-]*|{_LOOK_ALIKES}|\b(?:In|NotIn) [(\[][\w., -]*|=[\w.-]+"
    r"|(?P<path>\w++(?:(?:-++|[./])\w++)*+)(?!=|:(?:Prefer)?No[SE])|\w[\w./-]*"
)
_A_POD = "a pod in another namespace"
_SEVERAL_PODS = re.compile(rf"{_A_POD}(?:(?:, | and ){_A_POD})+")
_NOUNS = {"Pod ": "A pod in another namespace", "the disruption budget ": "a disruption budget in another namespace"}


class MentionFilter:
    def __init__(
        self,
        may_see: Callable[[str], bool],
        own_uids: Collection[str | None] = (),
        foreign: Set[tuple[str | None, str]] = frozenset(),
        visible: Set[str] = frozenset(),
    ) -> None:
        """A sentence does not say whose a UID is, so only `own_uids` stay.

        `foreign` holds the namespace and name of each object to hide. `visible` holds the names that the reader sees.
        """
        self._may_see, self._own_uids, self._foreign = may_see, own_uids, foreign
        # Hiding a common word such as "memory" would break the sentence, and reveal that an object has that name.
        self._foreign_names = {name for _, name in foreign if name not in visible and not vocabulary.is_listed(name)}
        self._cache: dict[str, str] = {}  # A sheet repeats a few sentences for thousands of nodes.

    def apply(self, text: str) -> str:
        if (result := self._cache.get(text)) is None:
            result = _MENTION.sub(self._hide_form, text) if _HINT.search(text) else text
            if any(name in result for _, name in self._foreign):
                result = _LABEL_OR_PATH.sub(self._hide_names, result)
            self._cache[text] = result = _SEVERAL_PODS.sub(_count_pods, result)
        return result

    def _hide_form(self, match: re.Match[str]) -> str:
        namespace = next(filter(None, match.group(*_NAMESPACE_GROUPS)), None)
        if match.lastgroup == "look_alike" or match[0] in self._own_uids or (namespace and self._may_see(namespace)):
            return match[0]
        if match.lastgroup == "qualified":
            return _NOUNS.get(match["noun"], _A_POD)
        return {"workload": "a workload in another namespace", "truncated": ""}.get(match.lastgroup or "", HIDDEN)

    def _hide_names(self, match: re.Match[str]) -> str:
        if not match["path"] or vocabulary.is_fixed(match[0]):
            return match[0]
        parts = match[0].split("/")
        qualified = [part for pair in pairwise(parts) if pair in self._foreign for part in pair]
        return "/".join(HIDDEN if part in self._foreign_names or part in qualified else part for part in parts)


def qualified_names(text: str) -> list[tuple[str, str]]:
    """Each `namespace/name` in the text."""
    matches = _MENTION.finditer(text) if "/" in text else ()
    return [(match["namespace"], match["name"]) for match in matches if match.lastgroup == "qualified"]


def _count_pods(match: re.Match[str]) -> str:
    return f"{match[0].count(_A_POD)} pods in other namespaces"
