"""Replaces the names and addresses in a text with aliases, in one pass over its tokens."""

import re

from collector.observations import UNNAMED
from collector.privacy import mentions, vocabulary
from collector.privacy.anonymizing import name_positions
from collector.privacy.anonymizing.aliases import Aliases
from collector.privacy.fields import NameKind

_TOKEN = re.compile(
    rf"(?P<user>{mentions.USER})|"
    r"(?P<keep>\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?)?(?![\w-])|\d+/\d+(?= nodes)"
    r"|(?<=kubernetes\.io/instance-type=)[\w.-]+|(?<=kubernetes\.io/arch=)\w+|(?<=kubernetes\.io/os=)\w+"
    rf"|{re.escape(UNNAMED)}"
    r"|(?<=\w')[st]\b|(?<=\w\()s(?=\))|\x1b\[[\d;]{0,20}m|sha256(?=:))"
    r"""|(?P<url>[a-zA-Z][\w+-]{1,20}://[^\s"'<>`]*[^\s"'<>`.,;:)\]}])"""
    r"|(?P<email>\w[\w.+-]{0,63}@[\w-]+(?:\.[\w-]+)+)"
    r"|(?P<mac>[0-9a-fA-F]{2}(?:[:-][0-9a-fA-F]{2}){5}(?![\w:-]))"
    r"|(?P<ipv6>(?<!\w)(?=[0-9a-fA-F:]{0,39}::|(?:[0-9a-fA-F]{1,4}:){7})[0-9a-fA-F:]{2,39}(?:(?:\.\d+){3})?(?!\w))"
    r"|\w+(?:(?:-+|[./]|:(?=\d+/\w))\w+)*"
)
_IPV4 = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}")
# In a cgroup's name a UID has underscores.
_UID = re.compile(r"([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})")
_CLASS_NAME = re.compile(r"(?:[A-Z][a-z]+){2,}")
_RUNTIMES = ("containerd", "docker", "cri-o")
MAX_CACHED = 50_000


class TextAnonymizer:
    """With `strict`, only listed words stay. Otherwise, as for a log, every plain word that is not a name stays."""

    def __init__(self, aliases: Aliases, *, strict: bool) -> None:
        self._aliases, self._strict = aliases, strict
        self._version = aliases.version
        self._texts: dict[str, str] = {}
        self._tokens: dict[str, str | None] = {}

    def anonymize(self, text: str) -> str:
        if self._version != self._aliases.version or len(self._texts) + len(self._tokens) > MAX_CACHED:
            self._version, self._texts, self._tokens = self._aliases.version, {}, {}
        if (result := self._texts.get(text)) is None:
            result = self._texts[text] = _TOKEN.sub(self._replacement, text)
        return result

    def _replacement(self, match: re.Match[str]) -> str:
        token = match[0]
        if form := match.lastgroup:
            return token if form == "keep" else self._address(form, token)
        try:
            result = self._tokens[token]
        except KeyError:
            result = self._tokens[token] = None if self._is_ambiguous(token) else self._token(token)
        if result is None:
            is_name = name_positions.is_name_at(match.string, match.start(), match.end(), self._aliases)
            return self._aliases.alias(token) if is_name else token
        return result

    def _is_ambiguous(self, token: str) -> bool:
        return token in self._aliases and (vocabulary.is_common(token) or _is_short_number(token))

    def _address(self, form: str, token: str) -> str:
        if form == "url":
            scheme, _, rest = token.partition("://")
            kind = NameKind.ID if scheme in _RUNTIMES else NameKind.URL
            return f"{scheme if vocabulary.is_known(scheme) else 'url'}://{self._aliases.alias(rest, kind)}"
        if form == "ipv6":
            return self._aliases.alias(token, NameKind.IP) if any(map(str.isalnum, token)) else token
        return self._aliases.alias(token, NameKind[form.upper()])

    def _token(self, token: str) -> str:
        aliases = self._aliases
        if token in aliases and (vocabulary.is_number(token) or not vocabulary.is_fixed(token)):
            return aliases.alias(token)
        if vocabulary.is_fixed(token) or vocabulary.is_common(token):
            return token
        # A generated word does not exempt a known name, or any text of a log, from anonymizing.
        if self._strict and vocabulary.is_generated(token) and not aliases.has_any_case(token):
            return token
        if "/" in token:
            return self._path(token.split("/"))
        if _IPV4.fullmatch(token):
            return aliases.alias(token, NameKind.IP)
        if len(pieces := _UID.split(token)) > 1:
            pieces[::2] = [_TOKEN.sub(self._replacement, piece) for piece in pieces[::2]]
            pieces[1::2] = [aliases.alias(uid.replace("_", "-"), NameKind.UID) for uid in pieces[1::2]]
            return "".join(pieces)
        if "_" in token and any(part in aliases for part in token.split("_")):
            return "_".join(map(self._segment, token.split("_")))
        if "." in token:
            package, _, last = token.rpartition(".")
            if _CLASS_NAME.fullmatch(last):
                return f"{aliases.alias(package)}.{self._token(last)}"
            return aliases.alias(token, NameKind.HOST)
        return token if self._is_harmless(token) else aliases.alias(token)

    def _is_harmless(self, word: str) -> bool:
        aliases = self._aliases
        if self._strict:
            # Listed words in CamelCase form a reason, but with hyphens they form a name, such as `local-volume`.
            return vocabulary.is_listed(word) or (not word.islower() and vocabulary.is_known(word))
        if not (word.isalpha() or vocabulary.is_listed(word)) or aliases.has_name_inside(word):
            return False
        parts = vocabulary.split_words(word)
        return not any(aliases.has_any_case(part) and not vocabulary.is_common(part) for part in parts)

    def _path(self, segments: list[str]) -> str:
        aliases, (first, second, *more) = self._aliases, segments
        if not more and (aliases.has_kind(first, NameKind.NAMESPACE) or first[0].isupper()) and second in aliases:
            is_kind = first[0].isupper() and vocabulary.is_known(first)
            return f"{first if is_kind else aliases.alias(first)}/{aliases.alias(second)}"
        return "/".join(":".join(map(self._segment, part.split(":"))) for part in segments)

    def _segment(self, segment: str) -> str:
        if not segment or _is_short_number(segment):
            return segment
        return self._aliases.alias(segment) if segment in self._aliases else self._token(segment)


def _is_short_number(token: str) -> bool:
    """A long number that equals a name, such as an account id, is that name."""
    return vocabulary.is_number(token) and not (token.isdecimal() and len(token) > 6)
