"""Making a claim: attempts, one after another, until one is Bound or nothing is left to try."""

import time
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any

from cyborg.client.library import large_fleet
from cyborg.client.library.allocations import Allocations
from cyborg.client.library.choosing import ranking
from cyborg.client.library.choosing.chooser import Chooser, Setbacks
from cyborg.client.library.choosing.survey import Survey
from cyborg.client.library.claiming.attempt import Attempt
from cyborg.client.library.claiming.limits import Limits
from cyborg.client.library.explaining.explain import Explainer
from cyborg.client.library.explaining.group_reports import why_not_both
from cyborg.client.library.records import Claim
from cyborg.client.library.rest import ClaimError, NoCandidate, Rest, TimeIsUp
from cyborg.objects import profiles
from cyborg.objects.errors import BindFailed, Conflict, Invalid, NoFreeHandle, ProviderUnavailable
from cyborg.objects.rules.matching import Choice

# With more, Placement's search grows too fast on a host with many cards.
_MOST_GROUPS_FOR_PLACEMENT = 2
_CHOICES_OF_A_SURVEY = 20
_MOST_SETBACKS = 32
# A fault of the profile's own fails on every card, and each try costs a clean.
_MOST_FAILED_BINDS = 8
# Seconds for which Placement may lag behind Cyborg, as it does when a clean has just ended.
_PUBLISHING_TIME = 5
_PAUSE = 0.5
_NOTHING_FITS = "No host has free devices that fit the profile."


class Claimant:
    def __init__(
        self,
        cyborg: Rest,
        placement: Rest,
        attempt: Attempt,
        limits: Limits,
        progress: Callable[[str], None],
    ) -> None:
        self._cyborg = cyborg.until(attempt.deadline)
        self._placement = placement.until(attempt.deadline)
        self._groups = attempt.profile["groups"]
        self._deadline = attempt.deadline
        self._limits = limits
        self._progress = progress
        self._attempt = attempt
        self._setbacks = Setbacks(self._groups)
        self._errors: list[ClaimError] = []
        self._awaited = ""
        _check_usable(attempt.profile)

    def claim(self, host: str | None, settings: Mapping[str, str]) -> Claim:
        try:
            return self._search(host, settings)
        except BaseException as error:
            try:
                self._undo()
            except ClaimError as undoing:
                raise ClaimError(f"{error} {undoing}".lstrip()) from error
            if isinstance(error, TimeIsUp) and self._awaited:
                raise TimeIsUp(f"The time is up, while waiting for {self._awaited}.") from None
            raise

    def _undo(self) -> None:
        try:
            self._attempt.undo()
        except KeyboardInterrupt:
            # A signal that comes only now asks for what is being done already.
            self._attempt.undo()
            raise

    def _search(self, host: str | None, settings: Mapping[str, str]) -> Claim:
        """A survey reads the whole class, so it comes last. The first candidates nearly always do."""
        if begun := self._attempt.resume():
            self._progress("Finishing the addition that an earlier command began.")
            if claim := self._try([begun], settings, is_vetted=True):
                return claim
        else:
            self._limits.check(is_allocated=False)
        if not host and large_fleet.is_large(self._cyborg):
            if claim := self._search_examples(settings):
                return claim
        # The nearest device may not be among Placement's candidates, and a survey of one host is short.
        elif len(self._groups) <= _MOST_GROUPS_FOR_PLACEMENT and not self._attempt.adds_to:
            allocations = Allocations(self._placement)
            choices = allocations.candidates(self._groups, allocations.root_named(host) if host else None)
            ranked, is_vetted = self._ranked(choices)
            if claim := self._try(ranked, settings, is_vetted=is_vetted):
                return claim
        patient_since = time.monotonic()
        while True:
            began, survey = time.monotonic(), Survey(self._cyborg, self._placement, [host] if host else [])
            chooser = Chooser(survey, self._groups, self._setbacks)
            if choices := list(islice(chooser.now(self._attempt.adds_to), _CHOICES_OF_A_SURVEY)):
                if claim := self._try(choices, settings, is_vetted=chooser.is_vetted):
                    return claim
                patient_since = time.monotonic()
                continue
            if cleans := chooser.cleans_to_wait_for():
                self._await(f"the clean of {', '.join(cleans)}")
                patient_since = time.monotonic()
            elif cleans is None or began > patient_since + _PUBLISHING_TIME:
                self._awaited = ""
                raise self._why_not(survey, chooser)
            # A large fleet is looked at less often.
            self._deadline.sleep(
                max(_PAUSE, 4 * (time.monotonic() - began)), "Placement to offer what is free"
            )

    def _search_examples(self, settings: Mapping[str, str]) -> Claim | None:
        """On a few hosts that Cyborg says have room. None if only a survey of the whole fleet can tell."""
        while (fit := large_fleet.fit(self._cyborg, self._groups)) and fit["example_hosts"]:
            try:
                survey = Survey(self._cyborg, self._placement, fit["example_hosts"])
            except NoCandidate:
                # One of them is not in Placement yet.
                return None
            chooser = Chooser(survey, self._groups, self._setbacks)
            if not (choices := list(islice(chooser.now(None), _CHOICES_OF_A_SURVEY))):
                return None
            if claim := self._try(choices, settings, is_vetted=chooser.is_vetted):
                return claim
        explanation = Explainer(Survey(self._cyborg, self._placement)).explain(self._groups)
        is_hopeless = not (explanation.fits or any(one.may_become_free for one in explanation.groups))
        if is_hopeless and not self._setbacks.failed_prepares:
            raise NoCandidate(f"{_NOTHING_FITS} {explanation.answer}")
        return None

    def _ranked(self, choices: Sequence[Choice]) -> tuple[Sequence[Choice], bool]:
        """And whether Cyborg has ranked them. A policy file may forbid that, and release 19 cannot."""
        try:
            return ranking.rank(self._cyborg, self._groups, ranking.offered_in(choices)).choices, True
        except ClaimError as error:
            if error.status not in (403, 406):
                raise
        return choices, False

    def _await(self, what: str) -> None:
        if what != self._awaited:
            self._progress(f"Waiting for {what}.")
        self._awaited = what

    def _try(
        self, choices: Sequence[Choice], settings: Mapping[str, str], *, is_vetted: bool
    ) -> Claim | None:
        """Bind the first that can be allocated. `is_vetted` if Cyborg has said that they suit the groups."""
        attempt, self._awaited = self._attempt, ""
        if not choices:
            return None
        for choice in choices:
            try:
                if attempt.allocate(choice):
                    self._limits.check(is_allocated=True)
                    return attempt.bind(choice, settings)
            except ClaimError as error:
                if not (attempt.failed_providers or _another_may_do(error, is_vetted=is_vetted)):
                    raise
                self._errors.append(error)
                self._setbacks.add(choice, attempt.failed_providers)
                self._progress(f"{error} Looking for other devices.")
                break
        else:
            self._errors.append(NoCandidate("Other claims took every candidate first."))
        failed_binds = sum(one.code == BindFailed.code for one in self._errors)
        if len(self._errors) >= _MOST_SETBACKS or failed_binds >= _MOST_FAILED_BINDS:
            raise self._last_word()
        attempt.undo()
        return None

    def _last_word(self) -> ClaimError:
        """A failed prepare says more than a refusal, and that more than a lost race."""
        return max(
            reversed(self._errors), key=lambda one: (one.code == BindFailed.code, one.status is not None)
        )

    def _why_not(self, survey: Survey, chooser: Chooser) -> ClaimError:
        """What `explain` says is more than a lost race, and less than a failed prepare."""
        nothing = (
            f"{survey.hosts[0]} has no free devices that fit the profile."
            if self._attempt.adds_to
            else _NOTHING_FITS
        )
        can_explain = chooser.is_vetted and not self._setbacks.failed_prepares
        if can_explain and not (explanation := Explainer(survey).explain(self._groups)).fits:
            return NoCandidate(f"{nothing} {explanation.answer}")
        return self._last_word() if self._setbacks.doubts else NoCandidate(nothing)


def _check_usable(profile: Mapping[str, Any]) -> None:
    try:
        profiles.check_usable(profile["groups"])
    except Invalid as error:
        raise ClaimError(error.message) from None
    classes = max((profiles.resources(group) for group in profile["groups"]), key=len)
    if not classes:
        raise ClaimError(f"The device profile {profile['name']} asks for no resources.")
    if len(classes) > 1:
        raise NoCandidate(f"{_NOTHING_FITS} {why_not_both(classes)}")


def _another_may_do(refusal: ClaimError, *, is_vetted: bool) -> bool:
    if refusal.status in (400, 404):
        # Placement knows nothing of a card's sizes, images or second function.
        return not is_vetted
    # An API or a conductor of release 19 does not say which conflict it is.
    return refusal.status == 409 and refusal.code in (
        None,
        Conflict.code,
        NoFreeHandle.code,
        ProviderUnavailable.code,
    )
