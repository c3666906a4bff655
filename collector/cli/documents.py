"""JSON and YAML on standard output."""

import re
import sys

import msgspec
import yaml

from collector.incidents.bundle import SCHEMA_VERSION, Bundle
from collector.incidents.digests import sealed

FORMATS = ("json", "yaml")
_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_C1_CONTROLS = re.compile("[\x7f-\x9f]")


def write(value: object, output: str) -> None:
    _put(_encode(value, output) + "\n")


class ExportWriter:
    """Writes an export one incident at a time, so that its size costs no memory."""

    def __init__(self, output: str) -> None:
        self._output, self._count = output, 0

    def add(self, bundle: Bundle) -> None:
        incident = sealed(bundle)
        if self._output == "json":
            opening = ",\n" if self._count else f'{{\n  "schema_version": {SCHEMA_VERSION},\n  "incidents": [\n'
            _put(opening + "    " + _encode(incident, "json").replace("\n", "\n    "))
        else:
            opening = "" if self._count else f"schema_version: {SCHEMA_VERSION}\nincidents:\n"
            _put(opening + _encode([incident], "yaml") + "\n")
        self._count += 1

    def finish(self) -> None:
        if not self._count:
            write({"schema_version": SCHEMA_VERSION, "incidents": []}, self._output)
        elif self._output == "json":
            _put("\n  ]\n}\n")


def _encode(value: object, output: str) -> str:
    encoded = msgspec.json.encode(value)
    if output == "yaml":
        return yaml.dump(msgspec.json.decode(encoded), Dumper=_Dumper, sort_keys=False, width=2**16).rstrip("\n")
    # JSON escapes the old control characters, but a terminal obeys the newer ones too.
    return _C1_CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", msgspec.json.format(encoded).decode())


def _put(text: str) -> None:
    sys.stdout.buffer.write(text.encode())
