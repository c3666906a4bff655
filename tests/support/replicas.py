"""A watched namespace whose pods come, become ready and go."""

from collector.incidents.engine.investigator import Investigator
from collector.observations import Listed, Tick
from collector.redaction.redactor import Redactor
from tests.support.crowds import owned_by
from tests.support.objects import Investigation, at, condition, deleting, killed, pod, seen

HASH = "7d4b9c8f6d"
LISTED_AT = -1000


def deployment(template=HASH):
    return owned_by(f"web-{template}", labels={"pod-template-hash": template})


def replica_set(desired, revision=1, template=HASH):
    annotations = {"revision": revision, "desired-replicas": desired}
    metadata = owned_by("web", "Deployment", namespace="shop", uid=f"uid-web-{template}") | {"name": f"web-{template}"}
    metadata["annotations"] = {f"deployment.kubernetes.io/{key}": str(value) for key, value in annotations.items()}
    return {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata}


def ready(name, owner, since=-2000, **more):
    more.setdefault("created", since - 5)
    return pod(name, metadata=owner, conditions=[condition("Ready", "True", since)], **more)


def starting(name, owner, since, **more):
    return pod(name, metadata=owner, created=since, conditions=[condition("Ready", "False", since)], **more)


def oom_killed(name, owner, when, run=0, **more):
    statuses = killed(when, run=run, restarted=False)
    return pod(
        name, metadata=owner, conditions=[condition("Ready", "False", when + 1)], containerStatuses=statuses, **more
    )


def restarted(name, owner, killed_at, when, run=0):
    return ready(name, owner, when, created=-2005, containerStatuses=killed(killed_at, run=run))


def preempted(name, owner, when=0, **more):
    """The observations from the scheduler's condition to the pod's deletion a second later."""
    target = condition("DisruptionTarget", "True", when, "PreemptionByScheduler", "default-scheduler: preempting")
    stopping = pod(name, metadata=owner | deleting(when), conditions=[target], **more)
    return seen(stopping, when), seen(stopping, when + 1, "DELETED")


class Watched(Investigation):
    """A live investigator that has listed `objects`. With `stored` it resumes from an earlier run."""

    def __init__(self, *objects, listed_at=LISTED_AT, stored=()):
        super().__init__()
        self.investigator = Investigator("test", Redactor(), live=True)
        self.investigator.resume(stored)
        for item in objects:
            self.investigator.observe(seen(item, listed_at, "ADDED"))
        self.add(Listed(at(listed_at), "pods"))

    def until(self, second):
        """Frees memory once a minute, as the daemon does."""
        for now in (*range(int((self.investigator.state.now - at(0)).total_seconds()) + 60, second, 60), second):
            self.add(Tick(at(now)))
            self.investigator.forget()
        return self
