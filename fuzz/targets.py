"""The table of fuzz targets. A new parser needs a harness, seeds and a row here."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from fuzz import mutation, seeds
from fuzz.harnesses import files, kernel, redaction, texts, watch


@dataclass(frozen=True)
class Target:
    harness: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]
    share: int  # The target's relative share of the CPU time.
    max_bytes: int
    mutate: Callable[[bytes, Random, mutation.Bytewise], bytes] | None = None


TARGETS = {
    "quantities": Target(texts.quantities, seeds.quantities, 1, 128),
    "durations": Target(texts.durations, seeds.durations, 1, 128),
    "selectors": Target(texts.selectors, seeds.selectors, 1, 1024),
    "filters": Target(texts.filters, seeds.filters, 2, 1024),
    "cursors": Target(texts.cursors, seeds.cursors, 1, 128),
    "messages": Target(texts.messages, seeds.messages, 3, 2048),
    "kernel": Target(kernel.logs, seeds.kernel_logs, 4, 2**14, mutation.mutate_lines),
    "names": Target(kernel.names, seeds.process_names, 2, 15),
    "reports": Target(kernel.reports, seeds.agent_reports, 1, 2**13),
    "redaction": Target(redaction.secrets, seeds.secrets, 6, 512),
    "framing": Target(watch.framing, seeds.streams, 1, 1024),
    "watch": Target(watch.investigated, seeds.recordings, 20, 2**18, mutation.mutate_documents),
    "store": Target(watch.stored, seeds.recordings, 10, 2**18, mutation.mutate_documents),
    "dumps": Target(files.evidence, seeds.dumps, 10, 2**15, mutation.mutate_documents),
    "audit": Target(files.evidence, seeds.audit_logs, 3, 2**15, mutation.mutate_documents),
    "archives": Target(files.evidence, seeds.archives, 4, 2**13),
    "describe": Target(files.evidence, seeds.printed, 10, 2**15, mutation.mutate_lines),
    "exports": Target(files.exports, seeds.bundles, 8, 2**17, mutation.mutate_documents),
    "manifests": Target(files.manifests, seeds.manifests, 6, 2**15, mutation.mutate_documents),
    "configuration": Target(files.configuration, seeds.configurations, 3, 2**13, mutation.mutate_documents),
}
