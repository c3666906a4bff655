"""Passes each string of a bundle to a visitor, as `fields.DECLARATIONS` directs."""

from functools import partial
from typing import Any

from msgspec import Struct

from collector.privacy import fields
from collector.privacy.anonymizing.manifests import visit_manifest
from collector.privacy.anonymizing.visitors import NameVisitor
from collector.privacy.fields import Content, Declaration, NameKind
from collector.signals import names


def visit_struct(visitor: NameVisitor, struct: fields.S) -> fields.S:
    return fields.rewrite(struct, partial(_visit_value, visitor))


def _visit_value(visitor: NameVisitor, struct: Struct, declaration: Declaration, value: Any) -> Any:
    if not value:
        return value
    if isinstance(value, Struct):
        return visit_struct(visitor, value)
    match declaration:
        case NameKind():
            return visitor.name(value, declaration)
        case Content.SENTENCE | Content.TIMELINE_TEXT | Content.NODE_EVENT | Content.QUALIFIED_NAME:
            return visitor.sentence(value)
        case Content.TERM if isinstance(value, dict):
            return {visitor.term(term): number for term, number in value.items()}
        case Content.TERM | Content.EVENT_TERM:
            return visitor.sentence(value) if " " in value else visitor.term(value)
        case Content.OWN_SPEC | Content.POD_MANIFEST | Content.NODE_MANIFEST | Content.EVENT_MANIFEST:
            return visit_manifest(visitor, value)
        case Content.USER:
            return visitor.name(value, NameKind.USER)
        case Content.LABELS:
            return visitor.labels(value)
        case Content.CONTAINER_ID:
            return visitor.runtime_id(value)
        case Content.NOTE | Content.LOG:
            return visitor.free_text(value)
        case Content.SIGNAL_NAME if names.is_of_container(value):
            return names.container_memory(visitor.name(value.partition("/")[2], NameKind.CONTAINER))
    return value if declaration is Content.SIGNAL_NAME else fields.blank(value)
