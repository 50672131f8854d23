"""The resumable results file of `measure`.

The outcomes file holds finished rows. Each reply and score is first appended to a journal beside it, which is
deleted once all its rows are finished.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pointsman.core.errors import InputError
from pointsman.core.files import write_text
from pointsman.evals.cases import Case
from pointsman.learning.outcomes import COLUMNS, model_outcomes
from pointsman.learning.rows import read_rows

# One model on one prompt: score, cost, seconds, reply, and digests of how it was asked and scored.
Outcome = Mapping[str, Any]


class ResultsFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._journal = path.with_name(f"{path.name}.partial")
        self._rows: dict[str, dict[str, Any]] = {}
        self._pending: dict[tuple[str, str], Outcome] = {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Locks the file against other measurements, and reads it."""
        path = self._path
        if path.is_dir() or not path.parent.is_dir() or path.suffix.lower() in (".csv", ".tsv", ".gz"):
            raise InputError(f"cannot write outcomes to {path}: name a .jsonl file in a folder that exists")
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(path.with_name(f".{path.name}.lock"), timeout=0))
                self._read()
            except Timeout:
                raise InputError(f"another measurement is writing {path}; wait for it, or name another --out") from None
            except OSError as error:
                raise InputError(f"cannot write {path}: {error.strerror}") from None
            except InputError as error:
                raise InputError(f"--out names a file that measure cannot add to: {error}") from None
            yield

    def get(self, prompt: str, model: str) -> Outcome | None:
        return self._pending.get((prompt, model)) or self._rows.get(prompt, {}).get("outcomes", {}).get(model)

    def put(self, prompt: str, model: str, outcome: Outcome) -> None:
        self._pending[prompt, model] = outcome
        try:
            with self._journal.open("a", encoding="ascii") as file:
                # The line break comes first, so that a line torn by a crash spoils no other.
                file.write("\n" + json.dumps([prompt, model, outcome]))
        except OSError as error:
            raise InputError(f"cannot write {self._journal}: {error.strerror}") from None

    def flush(self, finished: Sequence[Case], models: Sequence[str]) -> None:
        """Moves these cases into the outcomes file. Rows and models that it already has are kept."""
        for case in finished:
            row = self._rows.setdefault(case.prompt, {})
            row["id"] = case.row.fields.get("id") or row.get("id") or f"case-{len(self._rows)}"
            row["prompt"] = case.prompt
            row["source"] = case.row.fields.get("source") or row.get("source") or "measure"
            outcomes = row.setdefault("outcomes", {})
            outcomes |= {m: self._pending.pop((case.prompt, m)) for m in models if (case.prompt, m) in self._pending}
        if finished:
            write_text(self._path, "".join(json.dumps(row) + "\n" for row in self._rows.values()))
        if not self._pending:
            self._journal.unlink(missing_ok=True)
        elif finished:
            write_text(self._journal, "\n".join(json.dumps([*key, outcome]) for key, outcome in self._pending.items()))

    def _read(self) -> None:
        if self._path.exists() and self._path.stat().st_size:
            for row in read_rows(self._path, COLUMNS):
                if not row.has("outcomes") or row.text("prompt") in self._rows:
                    raise row.error('each prompt needs one row, with "outcomes"; name another file')
                outcomes = {model: outcome.fields for model, outcome in model_outcomes(row)}
                self._rows[row.text("prompt")] = {**row.fields, "outcomes": outcomes}
        for line in self._journal.read_bytes().splitlines() if self._journal.exists() else ():
            try:
                prompt, model, outcome = json.loads(line)
                self._pending[prompt, model] = dict(outcome)
            except (ValueError, TypeError):
                continue
