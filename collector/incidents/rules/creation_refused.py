"""A quota, a LimitRange or an admission check refused a controller's pod."""

import re
from fractions import Fraction

from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.causes import Cause, Certainty
from collector.incidents.model.finding import Explanation, Verdict
from collector.kube import quantity
from collector.observations import MANIFEST
from collector.placement import phrases
from collector.state.events import ObservedEvent
from collector.util import humanize

_NAME, _AMOUNTS = r"[\w.-]{0,252}\w", r"\S{0,999}[^\s,]"
_QUOTA, _CHECK = "a ResourceQuota", "an admission check"
# The first pattern that matches gives the refuser and the advice, which may use the pattern's named groups.
_REFUSERS = (
    (
        rf"exceeded quota: (?P<name>{_NAME}), requested: (?P<requested>{_AMOUNTS}), used: (?P<used>{_AMOUNTS}), "
        rf"limited: (?P<limited>{_AMOUNTS})",
        _QUOTA,
        "The ResourceQuota {name} allows {limited}, of which {used} is used, and the pod needs {requested}. "
        "Raise the quota{or_else}: {quotas}.",
    ),
    ("exceeded quota", _QUOTA, "Raise the ResourceQuota, or free some of it by removing other pods: {quotas}."),
    (
        rf"failed quota: (?P<name>{_NAME}): must specify (?P<needed>.{{1,300}})",
        _QUOTA,
        "The ResourceQuota {name} requires every container to set these: {needed}. Set them in {template}.{how}",
    ),
    ("failed quota", _QUOTA, "Add the requests or limits that the quota requires to {template}.{how}"),
    (
        "status unknown for quota",
        _QUOTA,
        "The ResourceQuota has no status yet. If that lasts, check that the kube-controller-manager is running.",
    ),
    (
        r"(?:usage|ratio) per (?:Container|Pod)",
        "a LimitRange",
        "A LimitRange says: {detail}. Change the resources of {template} to fit, or change the LimitRange: "
        "{limit_ranges}.{how}",
    ),
    (
        rf'(?:serviceaccount "|service account [\w-]{{1,63}}/)(?P<name>{_NAME})"? (?:was )?not found',
        _CHECK,
        "The ServiceAccount {name} does not exist in the namespace. Create it with {create_account}, or correct the "
        "serviceAccountName of {template}.{how}",
    ),
    (
        rf"no PriorityClass with name (?P<name>{_NAME})",
        _CHECK,
        "The PriorityClass {name} does not exist. Create it, or correct the priorityClassName of {template}.{how}",
    ),
    (
        rf'RuntimeClass "(?P<name>{_NAME})" not found',
        _CHECK,
        "The RuntimeClass {name} does not exist. Create it, or correct the runtimeClassName of {template}.{how}",
    ),
    (
        "PodSecurity|security context constraint",
        "pod security admission",
        "Pod security admission says: {detail}. Fix the securityContext of {template}.{how}",
    ),
    (
        rf'failed calling (?:admission )?webhook "(?P<name>{_NAME})"',
        "an admission webhook",
        "The API server cannot call the admission webhook {name}. Repair the webhook's pods and Service.",
    ),
    ("webhook", "an admission webhook", "Change {template} as the webhook asks: {detail}.{how}"),
    ("", _CHECK, "Change {template}, or create the object that it refers to, as the message says: {detail}.{how}"),
)


def _amounts(listed: str) -> dict[str, Fraction]:
    pairs = (item.partition("=") for item in listed.split(","))
    return {name: quantity.exact(amount) for name, _, amount in pairs}


def _besides_raising_quota(named: dict[str, str]) -> str:
    requested, limited = _amounts(named.get("requested", "")), _amounts(named.get("limited", ""))
    if not (too_large := [name for name, amount in requested.items() if amount > limited.get(name, amount)]):
        return ", or free some of it by removing other pods"
    lower = "" if any(name.endswith("pods") for name in too_large) else ", or lower the pod's resources"
    return f"{lower}, because the pod alone needs more than the whole quota"


def refuser_of(message: str) -> str:
    """With its name, if the message gives one."""
    match, refuser, _ = _match(message)
    name = match.groupdict().get("name")
    return f"the {refuser.partition(' ')[2]} {name}" if name and refuser != _CHECK else refuser


def _match(message: str) -> tuple[re.Match[str], str, str]:
    return next((match, who, advice) for pattern, who, advice in _REFUSERS if (match := re.search(pattern, message)))


def explain_refused_creation(
    record: FailureRecord, refusal: ObservedEvent, *, has_stopped: bool
) -> tuple[Verdict, Explanation]:
    match, refuser, advice = _match(refusal.text)
    namespace, named = record.about.namespace, match.groupdict()
    controller = record.workload or f"{record.about.kind}/{record.about.name}"
    detail = humanize.one_line(
        refusal.text.partition(" is forbidden: ")[2] or refusal.text.removeprefix("Error creating: ")
    )
    step = advice.format(
        **named,
        or_else=_besides_raising_quota(named),
        template=controller,
        detail=detail,
        how=f" {phrases.how_to_edit('Job')}" if record.about.kind == "Job" else "",
        quotas=phrases.kubectl("describe quota", namespace=namespace),
        limit_ranges=phrases.kubectl("describe limitrange", namespace=namespace),
        create_account=phrases.kubectl("create serviceaccount", named.get("name", ""), namespace=namespace),
    )
    state = f"cannot create a pod because {refuser} rejects it"
    if has_stopped:
        state = f"could not create a pod for a time, because {refuser} rejected it"
        step = f"The controller has since created a pod, so no action is needed. Until then, this applied: {step}"
    source = "The API server answered" if record.about.kind == MANIFEST else "The controller reported FailedCreate"
    said = f'{source}: "{humanize.one_line(refusal.text, 1200)}".'
    return Verdict(Cause.CREATION_REFUSED, Certainty.REPORTED, [said]), Explanation(
        summary=f"{controller} in {namespace} {state}: {detail}.",
        reasoning=["No pod was created, so this is not a scheduling problem. More nodes would not help."],
        next_steps=[step],
    )
