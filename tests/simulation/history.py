"""What clients did and were told, and the checks of the promises against that alone."""

import itertools
import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from brokerd_protocol.system import SYSTEM_TYPES


class Broken(AssertionError):
    """A promise does not hold."""


@dataclass
class Attempt:
    """One transaction. Times come from a counter, so no two are equal."""

    began: int
    ended: int = 0
    committing: int = 0  # when it asked to commit or to prepare, if that is known
    prepared: float = math.inf  # when it heard that it was prepared
    seen: float = math.inf  # when anyone first saw one of its messages
    committed: bool | None = False  # None if no one was told, and its rows must say
    sent: list = field(default_factory=list)
    received: list = field(default_factory=list)  # (time, machine, message)
    swaps: list = field(default_factory=list)  # (group, the state that it found, the one it left)
    key: tuple | None = None
    rows: list = field(default_factory=list)  # (table, id) of each that it inserted

    def precedes(self, other):
        """Whether its messages must come first. Shared commits go in the order prepared."""
        is_shared = other.prepared < math.inf
        return self.was_known_to(other) or (is_shared and self.prepared < other.committing)

    def was_known_to(self, other):
        """Whether it had returned, or shown a message, when the other's commit began."""
        return min(self.ended, self.seen) < max(other.began, other.committing)


@dataclass
class Sent:
    number: int
    copies: int  # how many receivers it has
    is_delayed: bool
    stream: tuple | None  # if it is in a target group, whose messages it is ordered among
    dialog: object = None
    is_undeliverable: bool = False  # it is invalid, or its delivery raises
    poster: str | None = None  # the service that posted it to another
    line: tuple | None = None  # the queue, if nothing but an earlier commit can hold it up


@dataclass
class Reading:
    """The ids that a query found in a table, apart from its own transaction's."""

    began: int
    table: tuple
    ids: set


def number_of(body):
    return int(re.search(rb"\[(-?\d+)", body)[1])


class History:
    def __init__(self):
        self.attempts = []
        self.may_vanish = False  # something was purged, discarded or cleaned up
        self.retried = set()
        self.moved = set()
        self.shown = {}  # when a peek or a receive first returned each, even if it rolled back
        self.readings = []
        self.large = math.inf  # a commit of more posts than this is surely sliced
        self._time = 0

    def tick(self):
        self._time += 1
        return self._time

    def begin(self):
        self.attempts.append(attempt := Attempt(self.tick()))
        return attempt

    def note_seen(self, messages):
        for message in messages:
            if message.type not in SYSTEM_TYPES:
                self.shown.setdefault(number_of(message.body), self.tick())

    def check(self, letters, rows):
        """`rows` are those that the tables hold in the end."""
        self._rows_follow_commits(rows)
        self._readings_were_true(rows)
        committed = [attempt for attempt in self.attempts if attempt.committed]
        receipts = sorted(
            (receipt for attempt in committed for receipt in attempt.received),
            key=lambda receipt: receipt[0],
        )
        receipts = [receipt for receipt in receipts if receipt[2].type not in SYSTEM_TYPES]
        sent = {one.number: (attempt, one) for attempt in committed for one in attempt.sent}
        self._each_message_ends_once(sent, receipts, letters)
        for number, time in self.shown.items():
            sent[number][0].seen = min(sent[number][0].seen, time)
        self._fates_are_deserved(sent, letters)
        self._order(sent, receipts)
        self._order_of_arrival(sent, receipts)
        self._one_holder_at_a_time(committed)

    def _rows_follow_commits(self, rows):
        """An attempt of unknown outcome gets that of its rows, and its messages must then agree."""
        for attempt in self.attempts:
            found = [row for row in attempt.rows if row in rows]
            if attempt.committed is None:
                attempt.committed, attempt.ended = bool(found), math.inf
            if attempt.committed and found != attempt.rows:
                raise Broken(f"of the committed rows {attempt.rows}, only {found} are left")
        committed = {row for attempt in self.attempts if attempt.committed for row in attempt.rows}
        if phantoms := rows - committed:
            raise Broken(f"rows {sorted(phantoms)} came from commits that were said to fail")

    def _readings_were_true(self, rows):
        writers = [attempt for attempt in self.attempts if attempt.committed and attempt.rows]
        for reading in self.readings:
            seen = {(reading.table, one) for one in reading.ids}
            if lost := seen - rows:
                raise Broken(f"rows {sorted(lost)} were read, but never committed")
            for attempt in writers:
                written = {row for row in attempt.rows if row[0] == reading.table}
                if not written <= seen and (attempt.ended < reading.began or written & seen):
                    raise Broken(f"a query missed the committed rows {sorted(written - seen)}")

    def _each_message_ends_once(self, sent, receipts, letters):
        fates = Counter(number_of(message.body) for *_, message in receipts)
        unsure = Counter()
        for letter in letters:
            if not letter["reason"]:
                raise Broken(f"a dead letter has no reason: {letter}")
            if letter["message_type_name"] not in SYSTEM_TYPES:
                number = number_of(letter["message_body"])
                (unsure if "may or may not" in letter["reason"] else fates)[number] += 1
        if phantoms := self.shown.keys() - sent.keys():
            raise Broken(f"messages {sorted(phantoms)} were seen, but their commits said to fail")
        if phantoms := (fates.keys() | unsure.keys()) - sent.keys():
            raise Broken(f"messages {sorted(phantoms)} came from commits that were said to fail")
        for number, (_, one) in sent.items():
            if fates[number] > one.copies:
                raise Broken(f"message {number} was received or buried {fates[number]} times")
            if fates[number] + unsure[number] < one.copies and not self.may_vanish:
                raise Broken(f"message {number} was committed, and has vanished")

    def _fates_are_deserved(self, sent, letters):
        if invalid := [number for number in self.shown if sent[number][1].is_undeliverable]:
            raise Broken(f"the undeliverable messages {sorted(invalid)} were delivered")
        for letter in letters:
            if letter["message_type_name"] not in SYSTEM_TYPES:
                _, one = sent[number_of(letter["message_body"])]
                if f"service {one.poster!r} was dropped" in letter["reason"]:
                    raise Broken(f"post {one.number} was buried with its sender")
                # On a dialog, valid messages share the fate of an invalid one.
                is_valid_post = one.poster is not None and not one.is_undeliverable
                if is_valid_post and "validation" in letter["reason"]:
                    raise Broken(f"the valid post {one.number} was rejected: {letter['reason']}")

    def _order(self, sent, receipts):
        sequences, streams = defaultdict(list), defaultdict(list)
        for _, machine, message in receipts:
            attempt, one = sent[number_of(message.body)]
            sequences[machine, message.dialog].append(message.sequence)
            if one.number in self.retried:
                continue
            if one.dialog is not None:
                streams[machine, message.dialog].append((attempt, one))
            # A redirected dialog goes on at once, while later ones wait for the next redirect.
            if one.stream is None or (one.dialog and message.to_service != one.stream[1]):
                continue
            if not one.is_delayed and message.dialog not in self.moved:
                where = machine, message.group, message.priority, message.to_service
                streams[*where, one.stream].append((attempt, one))
        for dialog, numbers in sequences.items():
            whole = sorted(set(numbers)) if self.may_vanish else list(range(len(numbers)))
            if numbers != whole and len(numbers) > 1:
                raise Broken(f"dialog {dialog} gave the sequence numbers {numbers}")
        for stream in streams.values():
            for index, (attempt, one) in enumerate(stream):
                for earlier_attempt, earlier in stream[:index]:
                    if attempt.precedes(earlier_attempt) or (
                        attempt is earlier_attempt and one.number < earlier.number
                    ):
                        raise Broken(f"message {earlier.number} overtook message {one.number}")

    def _order_of_arrival(self, sent, receipts):
        """No later commit passes a sliced one at its queue, nor any commit at its service.

        A message gets its id when it enters the queue, so ids give the order across groups.
        """
        lines = defaultdict(list)
        for *_, message in receipts:
            attempt, one = sent[number_of(message.body)]
            if one.line is not None and one.number not in self.retried:
                lines[one.line].append((message, attempt, one))
        for line in lines.values():
            line.sort(key=lambda arrival: arrival[0].id)
            for (early, first, ahead), (late, second, behind) in itertools.combinations(line, 2):
                if first is second or not second.was_known_to(first):
                    continue
                is_sliced = sum(one.line is not None for one in second.sent) > self.large
                if is_sliced or early.to_service == late.to_service:
                    raise Broken(f"post {ahead.number} overtook the commit of post {behind.number}")

    def _one_holder_at_a_time(self, committed):
        swaps = [swap for attempt in committed for swap in attempt.swaps]
        written = {(group, left) for group, _, left in swaps}
        for (group, found), readers in Counter(swap[:2] for swap in swaps).items():
            if found is not None and readers > 1:
                raise Broken(f"{readers} transactions each replaced state {found} of {group}")
            if found is not None and (group, found) not in written:
                raise Broken(f"state {found} of {group} was read, but never committed")
        for key, count in Counter(attempt.key for attempt in committed).items():
            if key is not None and count > 1:
                raise Broken(f"the key {key} was committed {count} times")
