"""Whether a variable or an option holds a credential, judged by its name and then its value."""

import re
from enum import IntEnum
from functools import lru_cache

# Every name below, and every form of spans.py, has one of these in lower case. Most texts
# have none, and are spared all further work.
_HINTS = (
    *("pass", "secret", "token", "key", "cred", "auth", "pw", "pat", "jwt", "bearer", "cookie"),
    *("webhook", "sig=", "signature", "://", "curl", "mysql", "hf_", "sk-", "akia", "asia"),
    *("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "xox", "aiza", "eyj", "pypi-", "npm_"),
)


class Suspicion(IntEnum):
    """How strongly a name suggests a credential."""

    NONE = 0
    FAINT = 1  # KEY_PROD, PASS_ORDER, WANDBKEY
    WEAK = 2  # OPENAI_KEY, --pass
    STRONG = 3  # HF_TOKEN, --api-key
    SURE = 4  # --password, which can be 1234


# These read a name as words in lower case with `_` between them. They are compiled when needed.
_ABOUT_ONE = (  # says where it is, or what kind
    r"(^|_)(file|filename|path|dir|name|type|kind|mode|method|format|env|var|sock|socket|helper"
    r"|stdin|prompt|policy|endpoint|store|length|len|size|count|limit|level|pattern)$"
    r"|(token|auth)_ur[il]$"
)
_OTHER_SENSE = (
    r"(^|_)(eos|bos|pad|unk|mask|sep|cls|stop|start|end|special|max|min|num|per|next|first|last)"
    r"_?token(_ids?)?$"
    r"|(^|_)(sort|primary|foreign|partition|group|join|split|cache|public|pub|hot|input|output"
    r"|label|text|json|data|index|lookup|metric|color|colour)_key$"
)
_NAME_PATTERNS = {
    Suspicion.SURE: r"(pass_?(word|phrase|code)|passwd|secret)$"
    r"|(^|_)(db|pg|mysql|sql|redis|mongo|ldap"
    r"|user|admin|root|ssh|smtp|mail|ftp|proxy)_?(pass|pwd?)$",
    Suspicion.STRONG: r"(pass_?(word|phrase)s?|passwd|"
    r"secrets?|token|credentials?|authorization|webhook"
    r"|(api|access|auth)_?tokens"
    r"|(api|access|secret|priv|private|auth|app|master|licen[cs]e|encryption|signing)_?keys?"
    r"|(^|_)(creds?|jwt|bearer|cookie))(_|$)",
    Suspicion.WEAK: r"(^|_)(key|pass|pwd?|auth|pat|sig|signature)$",
    Suspicion.FAINT: r"(^|_)(key|pass|pwd?|auth|pat)_|(key|pass|pwd)$",
}
_SWITCH = {"", "0", "1", "true", "false", "yes", "no", "on", "off", "none", "null"}
_NUMBER = r"[-+]?(\d{1,5}|\d{1,3}0{3,9}|\d*\.\d+)([eE][-+]?\d+|[kKMG])?"
_RELATIVE_PATH = ("./", "../", "~/")
_ABSOLUTE_PATH = r"/[a-z][a-z\d_.-]*(/|$)"  # base64 can begin with a slash too


def has_hint(text: str) -> bool:
    lowered = text.lower().replace("path", "")
    for hint in _HINTS:  # noqa: SIM110 - it runs for every rank, and `any` takes thrice as long
        if hint in lowered:
            return True
    return False


def _suspicion_of_words(words: list[str]) -> Suspicion:
    name = "_".join(words).lower()
    if re.search(_ABOUT_ONE, name) or re.search(_OTHER_SENSE, name):
        return Suspicion.NONE
    found = (suspicion for suspicion, form in _NAME_PATTERNS.items() if re.search(form, name))
    return next(found, Suspicion.NONE)


@lru_cache(maxsize=4096)  # every rank has much the same names
def suspicion_of(name: str) -> Suspicion:
    if name in ("PWD", "OLDPWD") or not has_hint(f"{name}="):
        return Suspicion.NONE
    in_any_case = re.findall(r"[A-Za-z]+", name)
    in_camel_case = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return max(_suspicion_of_words(in_any_case), _suspicion_of_words(in_camel_case))


def looks_random(value: str, shortest: int) -> bool:
    """So that it hardly stands anywhere by chance."""
    is_mixed = any(map(str.isdigit, value)) and any(map(str.isalpha, value))
    return len(value) >= (shortest if is_mixed else 2 * shortest)


def is_secret(name: str, value: str) -> bool:
    suspicion = suspicion_of(name)
    if not suspicion or value.strip().lower() in _SWITCH or value.startswith(_RELATIVE_PATH):
        return False
    if suspicion == Suspicion.SURE:
        return True
    if re.fullmatch(_NUMBER, value) or re.match(_ABSOLUTE_PATH, value):
        return False
    if name.lstrip("-").lower() in ("key", "auth", "sig", "signature"):  # as in `--key name`
        return not re.fullmatch(r"[A-Za-z][a-z_]{0,15}", value)
    return suspicion > Suspicion.FAINT or looks_random(value, shortest=16)
