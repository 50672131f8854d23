"""Matches the paths in a request, which may come from another machine, with the repository's."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile

from pointsman.coding.context.clues import Clues


class Mentions:
    def __init__(self, paths: Iterable[str], clues: Clues) -> None:
        self._by_name: defaultdict[str, list[str]] = defaultdict(list)
        spelled_out = []
        for path in paths:
            name = path.rpartition("/")[2].lower()
            self._by_name[name].append(path)
            if name.startswith(("readme.", "changelog.", "contributing.")):
                self._by_name[name.partition(".")[0]].append(path)
            # Such a path does not survive being cut out of prose.
            if (not path.isascii() or any(mark in path for mark in " [(")) and path in clues.text:
                spelled_out.append(path)
        self.frames = list(dict.fromkeys(path for frame in clues.frames for path in self._resolve(frame)))
        """The repository's files in a stack trace, innermost first."""
        self.named = dict.fromkeys(spelled_out, 1.0)
        """The other files that the request names, each with the chance that it is the one meant."""
        for mention in sorted(clues.paths):
            if not any(path.endswith(mention) for path in spelled_out):
                found = self._resolve(mention)
                for path in found:
                    self.named[path] = max(self.named.get(path, 0), 1 / len(found))

    def _resolve(self, mention: str) -> list[str]:
        """The files whose paths end most like `mention`."""
        *folders, name = mention.lower().split("/")
        fits = {}
        for path in self._by_name.get(name, ()):
            own = path.lower().split("/")[:-1]
            shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(folders[::-1], own[::-1], strict=False))))
            # The same name in another folder is another project's file.
            if shared or not folders or not own:
                fits[path] = (shared, shared == len(own))
        best = max(fits.values(), default=None)
        return [path for path, fit in fits.items() if fit == best]
