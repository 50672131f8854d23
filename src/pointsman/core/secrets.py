"""Keeps secrets out of child processes, and out of errors and tool outputs, which are recorded and sent to models."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property, lru_cache
from urllib.parse import unquote

from pointsman.core.endpoints import KEY_REMOVED, KEY_VARIABLES, Endpoint

# A secret that a cut goes through is not recognised, so this many characters beside a cut are dropped.
CUT_MARGIN = 8192
VARIABLE_REFERENCE = r"\$\{(\w+)\}"

# Shorter values are placeholders such as "none", and removing them would mangle ordinary text.
_SHORTEST_KEY = 8
_SHORTEST_IN_ERROR = 4
_PLACEHOLDER = (
    r"(?i)pass(word|wd)?|(my|your)[-_]?pass(word)?|secret|change-?me|postgres|example|disabled|required|true|false|none"
    r"|x+|\*+|%s|%\(\w+\)s|\$[A-Z_]+|[$#]?\{.*\}"
)

# Secrets whose names do not say so, and files that lead to one.
_SECRET_VARIABLES = frozenset(
    {
        *(name for names in KEY_VARIABLES.values() for name in names),
        "ANTHROPIC_CUSTOM_HEADERS",
        "AWS_ACCESS_KEY_ID",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "OPENAI_CUSTOM_HEADERS",
        "OTEL_EXPORTER_OTLP_HEADERS",
    }
)
# They configure the link to Temporal, which no tool should use, though not every value is a secret.
_TEMPORAL_PREFIXES = ("POINTSMAN_TEMPORAL_", "TEMPORAL_TLS_", "TEMPORAL_GRPC_META_")
_SECRET_WORD = (
    r"(KEY|TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|AUTHORIZATION|COOKIE)\d*_"
    r"|_(API_KEYS|PASS|(DB|PG|SMTP|MAIL|SSH)PASS|PW|PAT|TOK|AUTH|JWT|CREDS|BEARER|WEBHOOK)\d*_|._PWD_"
)
# A setting about a secret, such as TOKEN_URL. Git fails if one of its numbered keys is missing.
_ABOUT_A_SECRET = (
    r"(?<!WEBHOOK)_(FILE|PATH|DIR|SOCK|URL|URI|ENDPOINT|HOST|DOMAIN|REGION|NAME|USER|USERNAME|TYPE|MODE|METHOD|PROVIDER"
    r"|BACKEND|HELPER|MODEL|PREFIX|ENV|ENABLED|LIMIT|TTL|TIMEOUT)_$|^_GIT_CONFIG_KEY_"
    r"|_(PUBLIC|PUBLISHABLE|SORT|CACHE|PARTITION)_KEY_"
)
# What follows the user in an address, unless it is a port; or a user so long that it is a token.
_URL_PASSWORD = r"""://(?:[^\s:/\["'`]{0,256}:(?!\d+[/?#,])([^\s"'`<>]{1,256})|([\w-]{24,256}))@"""
# The same in the address of Go's MySQL driver, which has no scheme.
_DSN_PASSWORD = r"\w:([^\s:]{1,256})@(?:tcp|unix)\("
# Tokens that say what they are, under whatever name.
_ISSUED_TOKEN = r"(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abpr]-|hf_|npm_|pypi-|AIza)[\w-]{20,}"
_SECRET_LABEL = (
    r"(?:password|passwd|pwd|(?<=_)pass|passphrase|secret|token|(?:api|access|account|secret|private)[_-]?key)"
)
_LABELLED_SECRET = (
    rf"""(?i)(?=[-?&abpst])((?:{_SECRET_LABEL}|[?&](?:key|sig|signature)) ?= ?|{_SECRET_LABEL}["']: ?"""
    r"""|--(?:password|token|api-key)(?: |["'], )|(?:passwd|(?<=[_-])(?:secret|token)): (?=\S{0,256}\d)"""
    r"""|(?:password|api[_-]?key): ?|password (?=["'])|\bbearer (?=\S{8})|authorization\W{1,5}basic )"""
    rf"""(?!{re.escape(KEY_REMOVED)})(b?"[^"\n]{{1,256}}"|b?'[^'\n]{{1,256}}'|[^\s&;"']+)"""
)
# Prose and parsers use these labels too, so the value decides.
_AFTER_A_PLAIN_LABEL = (
    r"(?i)(?P<parser>(?:expected|unknown|unrecogni[sz]ed|illegal) )?"
    r"(?:token|secret|passphrase|credentials?|(?:api|access|private)[ _-]?key)(?:(?P<colon> ?:[ \t]*)| )"
    r"""(?:b?["'`])?(?P<value>[\w+-][\w.~+/=|!@#$%^*:-]*[\w=])"""
)
_PROSE = r"[A-Z]?[a-z]{1,14}|[A-Za-z.]+(?:Error|Exception)|invalid_[a-z]+|\w+://.*"
_UNLABELLED_TOKEN = rf"(?<![\w-])(?:{_ISSUED_TOKEN}|eyJ[\w-]+\.eyJ[\w-]+\.[\w-]*)"


@lru_cache(maxsize=2048)
def _names_a_secret(name: str) -> bool:
    """Whether the name of a variable or of a header says that its value is a secret."""
    words = f"_{re.sub(r'[^A-Z0-9]+', '_', name.upper())}_"
    said = re.search(_SECRET_WORD, words) and not re.search(_ABOUT_A_SECRET, words)
    return bool(said) or name.upper() in _SECRET_VARIABLES


def _secrets_in(value: str, *, whole: bool) -> list[str]:
    """The passwords in an address or a connection string, and the value itself if the `whole` of it is secret."""
    found = [value.strip()] if whole or re.fullmatch(_ISSUED_TOKEN, value.strip()) else []
    if "@" in value:
        passwords = [after_user or token for after_user, token in re.findall(_URL_PASSWORD, value)]
        found += [*passwords, *map(unquote, passwords), *re.findall(_DSN_PASSWORD, value)]
    if "=" in value:
        found += re.findall(r"(?i)(?:password|\bpwd|accountkey|[?&](?:token|api_?key))=([^\s;&]+)", value)
    return found


def _is_likely_secret(found: re.Match[str]) -> bool:
    value = found["value"]
    if re.search(r"\d", value):
        likely = len(value) >= (24 if found["parser"] else 6 if found["colon"] else 12)
    else:
        likely = len(value) >= 12 and bool(found["colon"]) and not found["parser"]
    return likely and not re.fullmatch(_PROSE, value)


def _without_likely_secrets(text: str) -> str:
    labelled, kept, start, at = re.compile(_AFTER_A_PLAIN_LABEL), [], 0, 0
    while found := labelled.search(text, at):
        # A word that stays may be the next label, as in "secret token: VALUE".
        at = found.start("value")
        if _is_likely_secret(found):
            kept.append(text[start:at])
            start = at = found.end()
    return KEY_REMOVED.join([*kept, text[start:]])


def secret_values(settings: Iterable[tuple[str, str]]) -> Iterator[str]:
    """The secrets among headers or variables, without a scheme such as "Bearer"."""
    for name, value in settings:
        yield from _secrets_in(re.sub(r"^[A-Za-z]+ (?=\S+$)", "", value), whole=_names_a_secret(name))


def referenced_variables(templates: Iterable[str]) -> list[str]:
    """Each NAME of a `${NAME}`."""
    return [name for template in templates for name in re.findall(VARIABLE_REFERENCE, template)]


class Redactor:
    """Knows the secrets: `values`, the values of `variables`, and those of every variable that looks secret.

    All are read on first use.
    """

    def __init__(self, values: Iterable[str], variables: Iterable[str] = ()) -> None:
        self._given_values = values
        self._given_variables = variables

    @cached_property
    def variables(self) -> frozenset[str]:
        """The variables that were named as secret."""
        return frozenset(map(str.upper, self._given_variables))

    def _secrets_of(self, name: str, value: str) -> list[str]:
        return _secrets_in(value, whole=name.upper() in self.variables or _names_a_secret(name))

    def environment(self, granted: Collection[str] = ()) -> dict[str, str]:
        """This process's environment for a child: no variable that holds a secret, but for those `granted`."""
        known = {value for value in self.values if len(value) >= _SHORTEST_KEY}
        return {
            name: value
            for name, value in os.environ.items()
            if name in granted
            or not (self._secrets_of(name, value) or value.strip() in known or name.startswith(_TEMPORAL_PREFIXES))
        }

    @cached_property
    def values(self) -> list[str]:
        """Every secret, the longest first. One of several lines counts line by line, as tools cut at line ends."""
        found = [each for name, value in os.environ.items() for each in self._secrets_of(name, value)]
        # The path of a key file is no secret.
        found = [each for each in found if not (os.path.isabs(each) and os.path.exists(each))]
        lines = {line.strip() for value in (*self._given_values, *found) for line in value.splitlines()}
        kept = (
            line
            for line in lines
            if len(line) >= _SHORTEST_IN_ERROR and not line.startswith("-----") and not re.fullmatch(_PLACEHOLDER, line)
        )
        return sorted(kept, key=len, reverse=True)

    def redact(self, text: str) -> str:
        """Removes the known secrets, and any password in an address. Call it before the text is cut."""
        return self._remove(text, _SHORTEST_KEY)

    def redact_error(self, text: str) -> str:
        """Also removes short secrets and whatever is labelled as one, which in a source file would be ordinary text."""
        for password in re.findall(_DSN_PASSWORD, text) if "@" in text else ():
            text = text.replace(f":{password}@", f":{KEY_REMOVED}@")
        text = re.sub(_LABELLED_SECRET, rf"\1{KEY_REMOVED}", self._remove(text, _SHORTEST_IN_ERROR))
        return re.sub(_UNLABELLED_TOKEN, KEY_REMOVED, _without_likely_secrets(text))

    def redact_failure(self, text: str, endpoint: Endpoint) -> str:
        """A server may quote whatever it was sent, so its own key and headers go, however short."""
        text = self.redact(text)
        for value in (endpoint.key(), *(value for _, value in endpoint.headers)):
            if value and len(value) >= _SHORTEST_IN_ERROR:
                text = text.replace(value, KEY_REMOVED)
        return text

    def _remove(self, text: str, shortest: int) -> str:
        def without_password(found: re.Match[str]) -> str:
            password = found[1] or found[2]
            if shortest == _SHORTEST_KEY and re.fullmatch(_PLACEHOLDER, password):
                return found[0]
            return f"{found[0][: -len(password) - 1]}{KEY_REMOVED}@"

        if "://" in text:
            text = re.sub(_URL_PASSWORD, without_password, text)
        for value in self.values:
            if len(value) >= _SHORTEST_KEY:
                text = text.replace(value, KEY_REMOVED)
            elif len(value) >= shortest:
                text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", KEY_REMOVED, text)
        return text
