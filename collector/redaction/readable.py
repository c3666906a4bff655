"""Phrases in which a word such as `token` or `auth` is followed by something that is no secret."""

import re

_PART = r"(?:[A-Za-z][a-z]{0,14}+(?:[A-Z][a-z]{2,14}+)?|[A-Z]{2,4}|[a-z]{1,5}\d{1,3}[a-z]?|\d{1,4}[a-z]{0,2})"
# A label's value that a person chose, such as `payments`, `pool-2` or `oauth2`.
PLAIN_VALUE = rf"(?-i:(?>{_PART}(?![^\W_]))(?:[-_.](?>{_PART}(?![^\W_]))){{0,6}})"
SWITCH = r"(?:true|false|yes|no|on|off|enabled|disabled|required)"
EFFECT = r":(?:NoSchedule|PreferNoSchedule|NoExecute)"

_END = r"""(?=[:.,;)}\]"]{0,4}(?:\s|\Z|\\[n"])|,")"""
# Go joins errors with colons, as in `failed to fetch token: context deadline exceeded`.
_ERROR_START = (
    r"(?:an?|the|not|is|has|must|cannot|can't|could|couldn't|failed|unable|error|unexpected|unknown|invalid|bad|missing"
    r"|empty|expired|malformed|unauthorized|forbidden|denied|permission|access|context|connection|timed|timeout|eof|rpc"
    r"|open|read|stat|dial|lookup|get|post|status|x509|tls|oauth2|authentication|signature|container|raise|return"
    r"""|(?:token|jwt) (?:is|has|was|expired|not)|(?:secret|serviceaccount|configmap|pod|node)s?(?= \\*+"))"""
)
_SOURCE_FILE = r"\.(?:go|java|kt|scala|py|rb|rs|[cm]?js|tsx?|php|cs|cc|cpp|[ch]|exs?|erl|lua)"

READABLE = re.compile(
    "|".join(
        (
            rf"[:=]\s*+(?:{SWITCH}|null|nil|<nil>|none|<none>|undefined){_END}",
            rf":\s++{_ERROR_START}{_END}",
            # Stack traces and source code.
            rf"{_SOURCE_FILE}:(?:line )?\d{{1,5}}\b",
            r"::[a-z_{<]{1,60}+(?!\d)",
            r"= [a-z]{1,20}+[._][a-z_.]{1,60}+[(\[]",
            # Spring pads the name of a logger, and puts a colon after it.
            r" --- (?:\[[^\]\n]{1,40}+\] ){1,2}[\w.$]{1,60}+ ++: .",
            # Addresses and images.
            r"(?://|tcp |connect to )[\w.-]{1,253}+:\d{2,5}(?![\w@-])",
            r"""(?:image:?|reference) \\*+"?[\w./-]{1,255}+(?::\d{1,5}/[\w./-]{1,255}+)?:\w""",
            r"/[\w.-]{1,128}+:(?:v?\d{1,4}\.\d|latest\b)",
            # The user name of a service account, whose namespace may be `auth`.
            r"system:serviceaccount:[a-z\d-]{1,63}+:[a-z\d]",
            # Taints, quotas and counts.
            rf"taint \{{[\w./-]{{1,317}}+: {PLAIN_VALUE}\}}",
            rf"(?:={PLAIN_VALUE})?{EFFECT}",
            r"(?:requested|used|limited): (?:[\w./-]{1,317}+=\d{1,12}+[a-z]{0,2}\b,?)++",
            rf"""(?:tokens|secrets)"?[:=] ?\d{{1,5}}{_END}""",
        )
    ),
    re.IGNORECASE,
)
