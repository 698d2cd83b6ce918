"""Turns code that calls for totals, as SciPy does, into a lead half that yields queries."""

import threading
from collections.abc import Callable, Generator
from queue import SimpleQueue
from typing import Any, TypeVar

Asked = TypeVar("Asked")
Told = TypeVar("Told")
Returned = TypeVar("Returned")


class _Abandoned(BaseException):
    """Unwinds the caller once nobody will answer it, past any `except Exception`."""


def inverted(
    run: Callable[[Callable[[Asked], Told]], Returned],
) -> Generator[list[Asked], list[Told], Returned]:
    """`run(ask)` waits in a thread while this generator yields each question.

    Only one of the two runs at a time, so a replay of the same answers takes the same course.
    """
    questions: SimpleQueue[tuple[str, Any]] = SimpleQueue()
    answers: SimpleQueue[Any] = SimpleQueue()
    one_at_a_time = threading.Lock()

    def ask(question: Asked) -> Told:
        with one_at_a_time:
            questions.put(("asks", question))
            answer: Told = answers.get()
        if answer is _Abandoned:
            answers.put(_Abandoned)
            raise _Abandoned
        return answer

    def work() -> None:
        try:
            questions.put(("returns", run(ask)))
        except BaseException as error:
            questions.put(("raises", error))

    threading.Thread(target=work, name="veilfit-lead", daemon=True).start()
    try:
        while (step := questions.get())[0] == "asks":
            answers.put((yield [step[1]])[0])
    finally:
        answers.put(_Abandoned)
    if step[0] == "raises":
        raise step[1]
    result: Returned = step[1]
    return result
