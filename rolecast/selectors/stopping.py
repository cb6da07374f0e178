"""Why a search stops. Every reason is weighed here, and the first that holds is the one that the user is given."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from rolecast.core.calls import LAST_SHARE
from rolecast.core.grades import is_misshapen
from rolecast.core.messages import Advice, Answer, ArmPoint, Done, Reward, Skipped
from rolecast.core.results import StopReason
from rolecast.selectors.driver import Driver, Request
from rolecast.selectors.opening import Opening

_STREAK = 100  # evaluations in a row that the provider failed, or the agent
_STREAK_POINTS = 10  # on fewer datapoints than this, the fault may lie with those inputs
_TOO_DEAR = 200  # combinations in a row that the budget could not pay for
_EXHAUSTED = "The budget cannot pay for more. Raise budget_usd and run the search again to carry on."
_BROKE_DOWN = (
    f"The agent worked, and then failed {_STREAK} times in a row. These count as failures until you run again with "
    "retry_failures=True (--retry-failures). The last: {error}"
)
_MISSHAPEN = "{error}. Mend it and run again: the outputs so far are stored, and will be graded."
_SOURCES = {"ungraded": "eval_fn", "provider": "provider"}


class Stopping:
    """`halted` is set once the search must end, whatever its method would still like to know."""

    def __init__(self, driver: Driver, retrying: bool) -> None:
        self._driver = driver
        self.opening = Opening(driver, retrying)
        self.halted: tuple[StopReason, str] | None = None
        self._broken = False
        self._unpaid = False
        self._unavailable = 0
        self._most_unavailable = _STREAK + driver.context.slots  # one model's refusals may fill every slot first
        self._too_dear: set[int] = set()  # since the last score
        self._worked: set[int] = set()
        self._streak: list[int] = []  # the datapoints on which arms that used to work have failed, since any worked
        self._first_errors: dict[tuple[str, str], str] = {}
        self._kinds = Counter[tuple[str, str]]()

    def halt(self, reason: StopReason, detail: str = "") -> None:
        """Stop for a reason that no answer shows, such as the user's wish."""
        self.halted = self.halted or (reason, detail)

    def told(self, answers: Iterable[Answer], errors: Mapping[ArmPoint, str]) -> list[Request]:
        """Weigh answers that the driver has just had. Returns any evaluations that would tell if the agent works."""
        telling: list[Answer] = []
        refused = False
        for answer in answers:
            if isinstance(answer, Advice):
                continue
            ending = ("failed" if answer.failed else "scored") if isinstance(answer, Reward) else answer.reason
            error = errors.get((answer.arm, answer.point))
            if ending == "provider" and error is None:  # its candidate is dropped, so it never ran and shows nothing
                telling.append(Skipped(answer.arm, answer.point, "withdrawn"))
                continue
            self._count(answer.arm, answer.point, ending, error)
            refused |= ending == "budget"
            telling.append(answer)
        self._unpaid |= refused and not self._driver.done
        if refused and not self._driver.outstanding and self._out_of_money():
            self.halt("budget", _EXHAUSTED)
        if self.halted:
            return []
        probes = self.opening.told(telling)
        if self.opening.broken:
            self._broken = True
            self.halt("failing", self._commonest_error())
        return probes

    @property
    def broken(self) -> bool:
        """Whether nothing has worked in this run, so that its failures are no fault of the combinations."""
        opening = self.opening
        cut_short = self.halted or self._unpaid
        return self._broken or (not cut_short and opening.raised > 0 and not opening.working and not opening.proven)

    def reason(self) -> tuple[StopReason, str]:
        """Why the search has ended, and a sentence for the user."""
        done = self._driver.done or Done()
        if self.halted:
            return self.halted
        if self.broken:
            return "failing", self._commonest_error()
        if self._unpaid and done.reason != "failing":
            return "budget", _EXHAUSTED
        return done.reason, done.detail

    def _out_of_money(self) -> bool:
        """While much is left, the method may yet ask for a combination that fits."""
        budget_usd = self._driver.context.budget_usd or 0.0
        return len(self._too_dear) >= _TOO_DEAR or self._driver.board.spent_usd >= (1 - LAST_SHARE) * budget_usd

    def _count(self, arm: int, point: int, ending: str, error: str | None) -> None:
        if ending == "scored":
            self._worked.add(arm)
            self._streak.clear()
            self._too_dear.clear()
        elif ending == "budget":
            self._too_dear.add(arm)
        elif ending == "failed" and arm in self._worked:
            self._streak.append(point)
            if len(self._streak) >= _STREAK and len(set(self._streak)) >= _STREAK_POINTS:
                self.halt("failing", _BROKE_DOWN.format(error=error))
        if ending != "withdrawn":
            self._unavailable = self._unavailable + 1 if ending == "provider" else 0
        if self._unavailable >= self._most_unavailable:
            self.halt("provider", f"The provider failed {self._unavailable} evaluations in a row: {error}")
        if error and not self._worked and ending in ("failed", *_SOURCES):
            kind = _SOURCES.get(ending, "agent"), error.partition(":")[0]
            if ending == "ungraded" and is_misshapen(error):
                self.halt("failing", _MISSHAPEN.format(error=error))
            self._first_errors.setdefault(kind, error)
            self._kinds[kind] += 1

    def _commonest_error(self) -> str:
        for kind, _ in self._kinds.most_common(1):
            return f"Every one of the first evaluations failed. From the {kind[0]}: {self._first_errors[kind]}"
        return ""
