"""The UIDs that have had each pod name, for evidence that names a pod without its UID."""

from collections.abc import Callable, Container


class PodNames:
    def __init__(self) -> None:
        # By namespace and name, so that the names are the pods' own strings. Nearly every name has had one UID.
        self._uids: dict[str, dict[str, str | tuple[str, ...]]] = {}

    def add(self, namespace: str, name: str, uid: str) -> None:
        if uid:
            of_namespace = self._uids.setdefault(namespace, {})
            if uid not in (known := _as_tuple(of_namespace.get(name, ()))):
                of_namespace[name] = (*known, uid) if known else uid

    def uids(self, qualified_name: str) -> tuple[str, ...]:
        """Oldest first."""
        namespace, _, name = qualified_name.partition("/")
        return _as_tuple(of_namespace.get(name, ())) if (of_namespace := self._uids.get(namespace)) else ()

    def forget(self, pods: Container[str], has_evidence: Callable[[str], bool]) -> None:
        for of_namespace in self._uids.values():
            for name in [name for name, uids in of_namespace.items() if uids not in pods]:
                if kept := tuple(uid for uid in _as_tuple(of_namespace[name]) if uid in pods or has_evidence(uid)):
                    of_namespace[name] = kept
                else:
                    del of_namespace[name]
        self._uids = {namespace: of_namespace for namespace, of_namespace in self._uids.items() if of_namespace}


def _as_tuple(uids: str | tuple[str, ...]) -> tuple[str, ...]:
    return (uids,) if isinstance(uids, str) else uids
