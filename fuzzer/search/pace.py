"""What a lane's cases cost, as measured."""

_COSTLY_SECONDS = 0.03
_FIRST_TRUST = 10  # as so many cases, in the guess that it starts from
_GUESSED_COST_OF_DYNAMIC_AXES = 4.0  # in static cases
_DYNAMIC_SHARE = 0.4  # of the time
_SLOW = 8.0  # in average cases


class Pace:
    def __init__(self, guess: float) -> None:
        """`guess` is the seconds of a static case, until some have been timed."""
        self._guess = guess
        self._cases = _FIRST_TRUST
        self._seconds = guess * _FIRST_TRUST
        self._dynamic_seconds = 0.0

    @property
    def seconds_per_case(self) -> float:
        return self._seconds / self._cases

    @property
    def is_costly(self) -> bool:
        return self.seconds_per_case > _COSTLY_SECONDS

    @property
    def has_time_for_dynamic_axes(self) -> bool:
        return self._dynamic_seconds < _DYNAMIC_SHARE * self._seconds

    def is_slow(self, seconds: float) -> bool:
        return seconds > _SLOW * self.seconds_per_case

    def record(self, seconds: float | None, is_dynamic: bool) -> None:
        """Without `seconds`, it goes by its guess."""
        if seconds is None:
            seconds = self._guess * (_GUESSED_COST_OF_DYNAMIC_AXES if is_dynamic else 1)
        self._cases += 1
        self._seconds += seconds
        if is_dynamic:
            self._dynamic_seconds += seconds
