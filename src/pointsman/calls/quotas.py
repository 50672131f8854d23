"""Caps across runs and processes. Each is a ledger that is kept in shared state.

An account is `{"tokens", "cost", "holds"}`. A hold is a call in flight: what it reserved, what it is charged if its
process dies, and the time until which that process has vouched for it.
"""

import asyncio
import os
import random
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from itertools import count
from typing import TYPE_CHECKING, Any

from pointsman.calls.budget import Ledger, NoRoom, Reservation, misfit
from pointsman.calls.preflight import shared_state_faults
from pointsman.calls.shared_state import Change, Home, SharedState, Unreachable
from pointsman.config.schema import Config, Quota
from pointsman.core.files import home
from pointsman.core.tasks import ErrorInfo, Halt

if TYPE_CHECKING:
    from pointsman.calls.estimates import UsageEstimator

LEASE_SECONDS = 10.0
_RENEWAL_SECONDS = 2.5
# An expired hold stays this long, so that a process that had only stalled can still settle it.
_FORGOTTEN_SECONDS = 3600.0
# An account outlasts the longest period by a day.
_KEPT_SECONDS = 32 * 86_400.0
_LONGEST_POLL = 0.25
_ADJECTIVES = {"hour": "hourly", "day": "daily", "week": "weekly", "month": "monthly"}


class QuotaExhausted(Halt):
    """`renews` is in seconds since the epoch."""

    def __init__(self, why: str, renews: float) -> None:
        when = f"{datetime.fromtimestamp(renews, UTC):%Y-%m-%d %H:%M} UTC"
        super().__init__("budget_exhausted", ErrorInfo("BUDGET_EXHAUSTED", f"{why}; it renews at {when}"))
        self.renews = renews


@dataclass(frozen=True, slots=True)
class QuotaUse:
    """One quota in its current period. `value` is None for the calls that lack the label, or if it is not `per` one."""

    per: str | None
    value: str | None
    period: str
    max_tokens: int | None
    max_cost: float | None
    renews: float = 0.0
    tokens: int = 0
    cost: float = 0.0

    @property
    def name(self) -> str:
        return f"the {_ADJECTIVES[self.period]} quota{self.scope}"

    @property
    def scope(self) -> str:
        if self.per is None:
            return ""
        return f' for {self.per} "{self.value}"' if self.value else f' for calls with no "{self.per}" label'

    def key(self, now: float) -> str:
        """The caps are no part of it, so changing one keeps what was spent."""
        return f"quota:{self.period}:{_period(self.period, now)[0]}:{self.per or ''}={self.value or ''}"


def _period(period: str, now: float) -> tuple[int, int]:
    return _period_of_hour(period, int(now // 3600))


@lru_cache(maxsize=16)
def _period_of_hour(period: str, hour: int) -> tuple[int, int]:
    start = datetime.fromtimestamp(hour * 3600, UTC)
    if period == "hour":
        end = start + timedelta(hours=1)
    elif period == "month":
        start = start.replace(day=1, hour=0)
        end = (start + timedelta(days=32)).replace(day=1)
    else:
        start = start.replace(hour=0) - timedelta(days=start.weekday() if period == "week" else 0)
        end = start + timedelta(days=7 if period == "week" else 1)
    return int(start.timestamp()), int(end.timestamp())


def _applying(quotas: Iterable[Quota], labels: Mapping[str, str]) -> list[QuotaUse]:
    return [QuotaUse(q.per, labels.get(q.per or ""), q.period, q.max_tokens, q.max_cost) for q in quotas]


def _ledger(quota: QuotaUse, account: Mapping[str, Any] | None, now: float) -> Ledger:
    ledger = Ledger(quota.max_tokens, quota.max_cost)
    if account:
        ledger.spent_tokens, ledger.spent_cost = account["tokens"], account["cost"]
        for tokens, cost, lost_tokens, lost_cost, expires in account["holds"].values():
            if expires < now:
                ledger.spent_tokens += lost_tokens
                ledger.spent_cost += lost_cost
            else:
                ledger.held_tokens += tokens
                ledger.held_cost += cost
                ledger.in_flight += 1
    return ledger


def open_home(config: Config) -> Home:
    from pointsman.calls.homes import RedisHome, SqliteHome

    if not (variable := config.shared_state.redis_url_env):
        return SqliteHome(home() / "quotas.sqlite")
    for fault in shared_state_faults(config):
        raise fault
    return RedisHome(variable, os.environ[variable].strip())


def quota_use(config: Config) -> list[QuotaUse]:
    """Each quota's use in its current period, with a row for each value of its label that has any."""
    if not config.quotas:
        return []
    opened, now, rows = open_home(config), time.time(), []
    try:
        for quota in _applying(config.quotas, {}):
            prefix, renews = quota.key(now), _period(quota.period, now)[1]
            for key, account in sorted((opened.scan(prefix) or {prefix: None}).items()):
                ledger, value = _ledger(quota, account, now), key.removeprefix(prefix) or None
                rows.append(
                    replace(quota, value=value, renews=renews, tokens=ledger.spent_tokens, cost=ledger.spent_cost)
                )
    finally:
        opened.close()
    return rows


class Leases:
    """Vouches for this process's holds from a thread, so that they outlast a blocked loop but not the process."""

    def __init__(self, state: SharedState) -> None:
        self.state = state
        # Together they name a hold.
        self.owner, self.numbers = os.urandom(6).hex(), count()
        # By hold: its accounts and, once it has ended without being settled, how to settle it.
        self._holds: dict[str, tuple[Sequence[str], Change[None] | None]] = {}
        self._lock = threading.Lock()
        self._running = False

    def keep(self, hold: str, keys: Sequence[str], settle: Change[None] | None = None) -> None:
        with self._lock:
            self._holds[hold] = keys, settle
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, name="pointsman-quota-leases", daemon=True).start()

    def drop(self, hold: str) -> None:
        with self._lock:
            self._holds.pop(hold, None)

    def _run(self) -> None:
        while True:
            time.sleep(_RENEWAL_SECONDS)
            with self._lock:
                if not (holds := dict(self._holds)):
                    self._running = False
                    return
            with suppress(Unreachable):
                self._renew(holds)

    def _renew(self, holds: Mapping[str, tuple[Sequence[str], Change[None] | None]]) -> None:
        def renew(values: dict[str, Any]) -> None:
            for hold, (keys, settle) in holds.items():
                if settle:
                    settle(values)
                for key in keys:
                    if entry := values.get(key, {"holds": {}})["holds"].get(hold):
                        entry[-1] = time.time() + LEASE_SECONDS

        accounts = list({key for keys, _ in holds.values() for key in keys})
        self.state.home.transact(accounts, renew, _KEPT_SECONDS, wait=True)
        for hold, (_, settle) in holds.items():
            if settle:
                self.drop(hold)


class QuotaHold:
    """One attempt's reservation in every quota that applies to it."""

    def __init__(self, quotas: "Quotas") -> None:
        self._quotas = quotas.applying
        self._leases = quotas.leases
        self._name = f"{quotas.leases.owner}{next(quotas.leases.numbers):x}"
        self._keys: list[str] = []

    async def reserve(self, estimator: "UsageEstimator", in_budget: Reservation | None) -> Reservation:
        """Waits until every quota has room, or raises a Halt. `settle` must follow, whatever happens."""
        pause = 0.005
        while True:
            # Asked afresh each time, since a reply that has arrived meanwhile corrects the estimate.
            need, now = estimator.in_quota(in_budget), time.time()
            keys = [quota.key(now) for quota in self._quotas]
            self._keys = list(dict.fromkeys(keys))
            take = partial(self._take, keys, need, estimator)
            try:
                outcome = await self._leases.state.update(self._keys, take, _KEPT_SECONDS)
            except Unreachable as error:
                self._keys = []
                raise Halt("failed", ErrorInfo(error.code, f"a quota could not be checked: {error}")) from None
            if isinstance(outcome, Reservation):
                self._leases.keep(self._name, self._keys)
                return outcome
            self._keys = []
            if outcome:
                raise outcome
            if estimator.counted:
                # Those that it waits for may be in other processes, so it asks again.
                await asyncio.sleep((pause := min(2 * pause, _LONGEST_POLL)) * random.uniform(0.5, 1.0))
            estimator.counted = True

    async def settle(self, tokens: int, cost: float) -> None:
        if not (keys := self._keys):
            return

        def settle(values: dict[str, Any]) -> None:
            for key in keys:
                if (account := values.get(key)) and account["holds"].pop(self._name, None):
                    account["tokens"] += tokens
                    account["cost"] += cost

        # The reply is paid for, so it is not lost for want of the home. The leases' thread tries again.
        self._leases.keep(self._name, keys, settle)
        with suppress(Unreachable):
            await self._leases.state.update(keys, settle, _KEPT_SECONDS)
            self._leases.drop(self._name)

    def _take(
        self, keys: Sequence[str], need: Reservation, estimator: "UsageEstimator", values: dict[str, Any]
    ) -> Reservation | Halt | None:
        """What was held, a refusal, or None if the call should wait or count its prompt more closely."""
        now, granted, fits, unseen = time.time(), need, True, 2_048.0
        refusals: list[QuotaExhausted] = []
        for quota, key in zip(self._quotas, keys, strict=True):
            ledger = _ledger(quota, values.get(key), now)
            if not estimator.counted and ledger.room(need, estimator.ample_share) < 0:
                return None
            try:
                fitted = ledger.fit(need)
            except NoRoom:
                why = f"{misfit(need)} the {_ADJECTIVES[quota.period]} quota of {ledger.caps}{quota.scope}"
                refusals.append(QuotaExhausted(why, _period(quota.period, now)[1]))
                continue
            if fitted is None:
                fits = False
            elif fitted is not need:
                given = min(granted.input_tokens, fitted.input_tokens), min(granted.output_tokens, fitted.output_tokens)
                granted = replace(need, input_tokens=given[0], output_tokens=given[1])
            # The calls that one process loses should not take much of a small quota.
            unseen = min(unseen, max(ledger.room(need, holds=False) / 36, 64))
        if refusals or not fits:
            return max(refusals, key=lambda refusal: refusal.renews, default=None)
        lost = estimator.if_lost(granted, int(unseen))
        lost_cost = lost.input_tokens * need.input_rate + lost.output_tokens * need.output_rate
        hold = [granted.tokens, granted.cost, lost.input_tokens + lost.output_tokens, lost_cost, now + LEASE_SECONDS]
        for key in keys:
            account = values.setdefault(key, {"tokens": 0, "cost": 0.0, "holds": {}})
            holds = account["holds"]
            for name in [name for name, entry in holds.items() if entry[-1] < now - _FORGOTTEN_SECONDS]:
                _, _, tokens, cost, _ = holds.pop(name)
                account["tokens"] += tokens
                account["cost"] += cost
            holds[self._name] = hold
        return granted


class Quotas:
    """The quotas that apply to calls with these labels."""

    def __init__(self, leases: Leases, quotas: Sequence[Quota], labels: Mapping[str, str]) -> None:
        self.leases = leases
        self.applying = _applying(quotas, labels)
