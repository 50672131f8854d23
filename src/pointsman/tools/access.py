"""Which paths the file tools refuse: those outside the workspace, stores, credential files and git's own files."""

import os
import re
import stat
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from pointsman.core.files import home

# Each is matched against a path in lower case, since many file systems ignore case.
_CREDENTIALS = re.compile(
    r"""/(?:
        \.env(?:rc)?(?:[._~-][^/]*)? | [^/]*\.env | \.dev\.vars | \.flaskenv
        | [._]netrc | \.(?:npmrc|pypirc|pgpass|htpasswd|dockercfg|s3cfg|boto|my\.cnf|git-credentials|vault-token)
        | id_(?:rsa|dsa|ecdsa|ed25519)[^/.]* | kubeconfig
        | \.?(?:credentials|secrets) | (?:client_secret|service[-_]?account)[^/]*\.json
        | (?:[^/]*[._-])?(?:credentials|secrets?)(?:\.\w+)?\.(?:json|ya?ml|toml|ini|csv|txt|properties)
        | \.?secrets/[^/.]+(?:\.(?:json|ya?ml|txt))? | token\.json | (?:[^/]*[._-])?(?:api[-_]?key|token|password)\.txt
        | [^/]*\.(?:pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|tfvars|tfvars\.json|tfstate) | \.\w+_history
        | \.docker/config\.json | \.codex/auth\.json
        | (?:\.ssh|\.aws|\.azure|\.gnupg|\.kube|\.config/(?:gh|gcloud))/.*
    )(?:\.(?:bak|backup|old|orig)|~)?$""",
    re.VERBOSE | re.DOTALL,
)
_NO_SECRET = re.compile(r"(?:^|[._-])(?:example|sample|template|tmpl|dist)(?:\.|$)|\.(?:pub|md|py|[cm]?[jt]s)$")
_PRIVATE_KEY = re.compile(rb'(?:\A\s*|"private_key":\s*")-----BEGIN [A-Z ]*PRIVATE KEY')

_LOGIN_FOLDERS = (".ssh", ".aws", ".azure", ".gnupg", ".kube", ".docker", ".codex", ".config/gh", ".config/gcloud")
# Package managers and git fill these with hard links, and they hold none of the user's credentials.
_LINKED_FOLDERS = ("/node_modules", "/site-packages", "/.git/objects")


class Access:
    """The rules of one workspace. `granted` has the paths, folders or globs of `[tool_access] files`."""

    def __init__(self, workspace: str | os.PathLike[str], granted: Sequence[str] = ()) -> None:
        self.root = Path(os.path.realpath(workspace))
        self._globs = [os.path.normpath(each) for each in granted]
        self._granted = [os.path.realpath(self.root / each) for each in granted]
        self._own = {os.path.realpath(home() / name) for name in ("runs", "trusted")}
        self._kinds: dict[str, str | None] = {}

    def refusal(self, path: str, *, writing: bool = False) -> str | None:
        """Why `path` may not be used, as the rest of a sentence. Both its name and what it leads to are judged."""
        named, target = os.path.abspath(self.root / path), os.path.realpath(self.root / path)
        # At a loop of links, realpath stops following them and only tidies the rest of the path.
        if not Path(target).is_relative_to(self.root) or os.path.realpath(target) != target:
            return "is outside the workspace. Use a path inside it, relative to its root."
        return self._refusal(named, target, writing)

    def may_search(self, path: str) -> bool:
        """For a file that a walk of the workspace found, which enters no linked folder."""
        named = os.path.join(self.root, path)
        return not (self.refusal(path) if os.path.islink(named) else self._refusal(named, named, writing=False))

    def _refusal(self, named: str, target: str, writing: bool) -> str | None:
        for other in self._other_names(target):
            if refusal := self._refusal_by_name(other, other, writing, target):
                return f"is a hard link to {os.path.relpath(other, self.root)}, which {refusal}"
        if (link := self._linked_credentials.get(target)) and (
            refusal := self._refusal_by_name(link, target, writing, target)
        ):
            return f"is where {os.path.basename(link)} leads, so it {refusal}"
        return self._refusal_by_name(named, target, writing, target)

    @cached_property
    def _linked_credentials(self) -> dict[str, str]:
        """The symbolic links such as `.env` at the top of the workspace, by the file that they lead to."""
        with suppress(OSError), os.scandir(self.root) as entries:
            links = (each for each in entries if each.is_symlink() and _is_credential(f"/{each.name.lower()}", False))
            return {os.path.realpath(link): link.path for link in links}
        return {}

    def _other_names(self, target: str) -> list[str]:
        with suppress(OSError):
            if (status := os.stat(target)).st_nlink > 1 and stat.S_ISREG(status.st_mode):
                names = self._names_by_inode.get(status.st_ino, ())
                return [name for name in names if name != target and os.path.samestat(os.lstat(name), status)]
        return []

    @cached_property
    def _names_by_inode(self) -> dict[int, list[str]]:
        """A file does not know its other names, so they are sought where credentials are kept."""
        names: dict[int, list[str]] = {}
        user = os.path.expanduser("~")
        folders = [(str(each), False) for each in (user, *self.root.parents)]
        folders += [(str(each), True) for each in (self.root, *self._own)]
        folders += [(os.path.join(user, each), True) for each in _LOGIN_FOLDERS]
        while folders:
            folder, deep = folders.pop()
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        names.setdefault(entry.inode(), []).append(entry.path)
                    elif deep and not entry.path.replace(os.sep, "/").endswith(_LINKED_FOLDERS):
                        folders.append((entry.path, True))
        return names

    def _refusal_by_name(self, named: str, target: str, writing: bool, opened: str) -> str | None:
        is_folder = os.path.isdir(target)
        kind = self._kind(target if is_folder else os.path.dirname(target))
        # It holds other runs' text, and merely opening and closing it here would drop SQLite's locks.
        if kind == "store":
            return "is part of Pointsman's record of runs, which tools may not touch."
        # With the workspace's own name, which may be ".aws".
        start = len(os.path.dirname(self.root).rstrip(os.sep))
        paths = (each[start:] if each.startswith(str(self.root)) else each for each in (named, target))
        names = {each.replace(os.sep, "/").lower() for each in paths}
        in_git = kind == "git" or any("/.git/" in f"{name}/" for name in names)
        if writing and in_git:
            what = "is one of git's own files, which tools may not change"
        elif not is_folder and (any(_is_credential(name, in_git) for name in names) or _holds_private_key(target)):
            what = "is a credential file, which tools may not read or change"
        else:
            return None
        granted = self._is_granted(target) or self._is_granted(opened)
        return None if granted else f"{what} unless the user lists it in [tool_access] files."

    def _is_granted(self, target: str) -> bool:
        relative = os.path.relpath(target, self.root)
        return any(map(Path(target).is_relative_to, self._granted)) or any(
            fnmatchcase(relative, glob) for glob in self._globs
        )

    def _kind(self, folder: str) -> str | None:
        """Whether the folder lies in a store or in a git directory, under whatever name. No file is opened to tell."""
        if folder not in self._kinds:
            parent, name = os.path.split(folder)
            if folder in self._own or (name.lower() == "runs" and os.path.exists(os.path.join(folder, "runs.db"))):
                kind: str | None = "store"
            elif all(os.path.exists(os.path.join(folder, each)) for each in ("HEAD", "objects", "refs")):
                kind = "git"
            else:
                kind = self._kind(parent) if len(folder) > len(str(self.root)) else None
            self._kinds[folder] = kind
        return self._kinds[folder]


def _is_credential(path: str, in_git: bool) -> bool:
    name = path.rpartition("/")[2]
    if in_git and name in ("config", "config.worktree"):
        return True
    return bool(_CREDENTIALS.search(path)) and not _NO_SECRET.search(name)


def _holds_private_key(path: str) -> bool:
    # Opening a pipe would wait for ever, and closing a database would drop this process's locks on it.
    if not os.path.isfile(path) or os.path.splitext(path)[1] not in ("", ".json", ".txt", ".pem", ".key"):
        return False
    try:
        with open(path, "rb") as file:
            return bool(_PRIVATE_KEY.search(file.read(1024)))
    except OSError:
        return False
