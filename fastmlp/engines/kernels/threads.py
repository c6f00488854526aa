"""Who runs each stage of a job: the calling thread, which leads, and the helpers of a team.

Helper i takes worker i's stages, by drawing the ticket in its seat. A ticket that it has not drawn
in time, the leader draws, and runs that stage too. So the leader never waits for a helper that is
asleep or has no core, but only for a stage that has begun.

Even that wait is long if the scheduler stops the helper in the middle. So a helper offers its core
between stages, where it holds nothing up. If someone takes it, or the leader reports a long wait,
the machine is busy: the helper rests for several times as long as was lost, and then tries again.
The taker may also be of its own team: in a virtual machine, Linux tends to wake a thread on the
waker's core, since an idle one looks busy. Then the helper moves, or each rest would end the same.

Times are nanoseconds. They choose only among executions that give the same bits.
"""

import ctypes
import math
from typing import Any

from ...formulas.updates import CLOCK
from ...model.settings import Settings
from ..emit.emitter import Emitter
from ..emit.values import Value, Variable
from .records import DIVERGED, INVALID, MASK_BYTES, Job, Seat, Team, Worker
from .stages import worker_at

GRACE_POLLS = 128  # a few µs, before the leader looks for tickets that nobody has drawn
SPIN_NS = 50_000  # beyond its own stage's time, before a waiting leader offers its core
STALL_NS = 300_000  # and before it reports the wait

POLLS_A_LOOK = 16  # of an idle helper, between two looks at the clock
WORKING_OFFER_NS = 200_000  # between two offers of its core
IDLE_OFFER_NS = 20_000
TAKEN_NS = 50_000  # an offer that lasts longer was taken
PATIENCE_NS = 300_000  # before it sleeps; Python takes less between two steps or epochs

# Quiet machines have hiccups too, so a helper may lose a quarter of its time without resting.
CREDIT_SHARE = 4
MAX_CREDIT_NS = 4_000_000
REST_FACTOR = 16
MAX_REST_NS = 250_000_000

TIME_UTC = 1  # for C's timespec_get
FOR_EVER = -1
THIS_THREAD = 0  # for the affinity calls


def _seat_at(k: Emitter, team: Any, index: Value | int) -> Any:
    return k.view(Seat, team.seats + index * ctypes.sizeof(Seat))


def _now(k: Emitter, team: Any, seat_address: Value) -> Value:
    """A seat starts with a timespec, for the clock to write."""
    k.call(team.clock, seat_address, TIME_UTC)
    seat = k.view(Seat, seat_address)
    return seat.seconds * 1_000_000_000 + seat.nanoseconds.to("i8")


def _note_core(k: Emitter, team: Any, seat: Any) -> None:
    with k.when(team.current_core != 0):
        seat.core = k.call(team.current_core)


def run(k: Emitter, address: Value) -> Value:
    """Run a job with this thread as its leader, and return its status."""
    job = k.view(Job, address)
    helped = Variable(job.team != 0, "helped")
    with k.when(helped.value):  # another caller may have the team
        helped.value = k.field(Team, job.team, "busy").replace_atomic(0, 1)
    with k.own_float_mode():
        with k.when(helped.value):
            _lead(k, job, address)
        with k.when(~helped.value):
            _run_alone(k, job)
        _collect_results(k, job)
    return job.status


def _run_alone(k: Emitter, job: Any) -> None:
    finished = Variable(k.constant(0, "i4"), "finished")
    for _ in k.repeat(lambda: finished.value == 0):
        for index in k.range(0, job.threads):
            finished.value = k.call(job.run_stage, worker_at(job, index))


def _lead(k: Emitter, job: Any, address: Value) -> None:
    """A stage opens when all workers have arrived from the one before.

    The leader holds back its arrival from a job's last stage until it has the next job. So helpers
    see one endless row of stages, and touch a job only while they hold one of its tickets.
    """
    team = k.view(Team, job.team)
    arrivals, own_seat = team.place("arrivals"), _seat_at(k, team, 0)
    team.job = address
    _note_core(k, team, own_seat)
    arrivals.add_atomic(1)
    finished = Variable(k.constant(0), "finished")
    grace = Variable(k.constant(GRACE_POLLS), "grace")
    for _ in k.repeat(lambda: finished.value == 0):
        _wake_sleepers(k, team)
        stage, started = own_seat.ticket, _now(k, team, team.seats)
        own_seat.ticket = stage + 1
        finished.value = k.call(job.run_stage, job.workers).to("i8")
        arrivals.add_atomic(1 - finished.value)
        goal = (stage + 1) * team.size - finished.value

        all_arrived = _poll(k, team, goal, grace.value)
        grace.value = GRACE_POLLS
        with k.when(~all_arrived):
            for index in k.range(1, team.size):
                with k.when(_take_stage(k, team, index, stage)):
                    grace.value = 0  # that helper is probably still away next time
            _await_helpers(k, team, goal, started)
    team.place("busy").add_atomic(-1)


def _poll(k: Emitter, team: Any, goal: Value, most: Value | int) -> Value:
    """Wait briefly for this many arrivals. Returns whether they came."""
    polls = Variable(k.constant(0), "polls")
    for _ in k.repeat(lambda: (team.place("arrivals").load_atomic() < goal) & (polls.value < most)):
        polls.value += 1
        k.pause()
    return team.place("arrivals").load_atomic() >= goal


def _take_stage(k: Emitter, team: Any, index: Value, stage: Value) -> Value:
    """Run this open stage of a worker, unless another thread has. Returns whether this one did."""
    drawn = _seat_at(k, team, index).place("ticket").replace_atomic(stage, stage + 1)
    with k.when(drawn):
        job = k.view(Job, team.job)
        k.call(job.run_stage, worker_at(job, index))
        team.place("arrivals").add_atomic(1)
    return drawn


def _await_helpers(k: Emitter, team: Any, goal: Value, started: Value) -> None:
    """Their stages have begun, and should take about as long as the leader's has."""
    arrivals = team.place("arrivals")
    with k.when(arrivals.load_atomic() < goal):
        now = _now(k, team, team.seats)
        due = now + (now - started)
        for _ in k.repeat(lambda: arrivals.load_atomic() < goal):
            k.pause()
            with k.when(_now(k, team, team.seats) > due + SPIN_NS):
                k.call(team.give_way)  # the helper may be waiting for this very core
        overdue = _now(k, team, team.seats) - due
        with k.when(overdue > STALL_NS):
            team.place("stalled").add_atomic(overdue)


def _wake_sleepers(k: Emitter, team: Any) -> None:
    with k.when(team.place("sleepers").load_atomic() != 0):
        for index in k.range(1, team.size):
            seat = _seat_at(k, team, index)
            with k.when(seat.place("asleep").replace_atomic(1, 0)):
                team.place("sleepers").add_atomic(-1)
                k.call(team.release, seat.lock)


def _collect_results(k: Emitter, job: Any) -> None:
    leader = k.view(Worker, job.workers)
    job.status = leader.status
    job.loss = job.weight = job.penalty = 0
    for index in k.range(0, job.threads):
        worker = k.view(Worker, worker_at(job, index))
        job.loss += worker.loss
        job.weight += worker.weight
        job.penalty += worker.penalty
        with k.when(worker.invalid != 0):
            job.status = INVALID
    with k.when(leader.rows_sum > 0):  # it trained
        job.loss = leader.loss_sum
        job.weight = leader.rows_sum
        settings = k.view(Settings, job.settings)
        for name in CLOCK:
            setattr(settings, name, getattr(leader, name))
        with k.when((job.status == 0) & ~(job.penalty < math.inf)):
            job.status = DIVERGED


def serve(k: Emitter, address: Value) -> None:
    """A helper's life, in the seat at this address. It never ends."""
    helper = _Helper(k, address)
    with k.own_float_mode():
        for _ in k.repeat(lambda: helper.seat.lock != 0):
            worked = helper.try_to_work()
            now = helper.now()
            helper.last_work.value = k.where(worked, now, helper.last_work.value)
            between_offers = k.where(worked, k.constant(WORKING_OFFER_NS), IDLE_OFFER_NS)
            with k.when(_span(k, now - helper.last_offer.value) > between_offers):
                helper.offer_core(now)
            with k.when(_span(k, now - helper.last_work.value) > PATIENCE_NS):
                helper.sleep()


def _span(k: Emitter, difference: Value) -> Value:
    """The size of a difference of times, since the clock may be set back."""
    return k.maximum(difference, 0 - difference)


class _Helper:
    def __init__(self, k: Emitter, address: Value) -> None:
        self.k = k
        self.address = address
        self.seat = k.view(Seat, address)
        self.team = k.view(Team, self.seat.team)
        self.last_work = Variable(self.now(), "last_work")
        self.last_offer = Variable(self.last_work.value, "last_offer")
        self.credit = Variable(k.constant(0), "credit")
        self.last_rest = Variable(k.constant(0), "last_rest")
        self.stalls_seen = Variable(k.constant(0), "stalls_seen")

    def now(self) -> Value:
        return _now(self.k, self.team, self.address)

    def try_to_work(self) -> Value:
        """Poll briefly for its next stage, and run it. Returns whether there was one."""
        k, stage = self.k, self.seat.place("ticket").load_atomic()
        found = _poll(k, self.team, stage * self.team.size, POLLS_A_LOOK)
        with k.when(found):
            _take_stage(k, self.team, self.seat.index, stage)
        return found

    def offer_core(self, now: Value) -> None:
        k = self.k
        _note_core(k, self.team, self.seat)
        k.call(self.team.give_way)
        away = self.now() - now
        with k.when((away > TAKEN_NS) & (self.team.current_core != 0)):
            self._leave_teammates()
        stalls = self.team.place("stalled").load_atomic()
        lost = k.maximum(k.where(away > TAKEN_NS, away, 0), stalls - self.stalls_seen.value)
        earned = k.maximum(now - self.last_offer.value - lost, 0) // CREDIT_SHARE
        self.credit.value = k.minimum(self.credit.value + earned, MAX_CREDIT_NS) - lost
        self.stalls_seen.value = stalls
        self.last_offer.value = now + away
        with k.when(self.credit.value == MAX_CREDIT_NS):
            self.last_rest.value = 0
        with k.when(self.credit.value < 0):
            self.credit.value = 0
            # Rests grow while the load lasts, since each try also upsets the leader's place.
            rest = k.maximum(lost * REST_FACTOR, 2 * self.last_rest.value)
            self.last_rest.value = k.minimum(rest, MAX_REST_NS)
            self._block(self.last_rest.value // 1000)

    def _leave_teammates(self) -> None:
        """If one shared its core, move to a core that has none."""
        k, team = self.k, self.team
        allowed, free = (self.address + field.offset for field in (Seat.allowed, Seat.free))
        for mask in (allowed, free):
            k.call(team.get_affinity, THIS_THREAD, MASK_BYTES, mask)
        shared = Variable(k.constant(0), "shared")
        for index in k.range(0, team.size):
            core = _seat_at(k, team, index).core
            with k.when((index != self.seat.index) & (core >= 0) & (core < 8 * MASK_BYTES)):
                shared.value |= (core == self.seat.core).to("i8")
                byte = k.pointer(free, "u1") + (core >> 3)
                byte.store(byte.load() & ~(k.constant(1) << (core & 7)).to("u1"))
        with k.when(shared.value != 0):
            for mask in (free, allowed):  # the first call fails if no core is free
                k.call(team.set_affinity, THIS_THREAD, MASK_BYTES, mask)

    def sleep(self) -> None:
        """Until a leader opens a stage. One may have done so before it could see the flag."""
        k, asleep, sleepers = self.k, self.seat.place("asleep"), self.team.place("sleepers")
        asleep.add_atomic(1)
        sleepers.add_atomic(1)
        opening = self.seat.place("ticket").load_atomic() * self.team.size
        stays_up = Variable(self.team.place("arrivals").load_atomic() >= opening, "stays_up")
        with k.when(stays_up.value):  # whoever clears the flag decides, and a leader then releases
            stays_up.value = asleep.replace_atomic(1, 0)
        with k.when(stays_up.value):
            sleepers.add_atomic(-1)
        with k.when(~stays_up.value):
            self._block(k.constant(FOR_EVER))

    def _block(self, microseconds: Value) -> None:
        """Wait on the seat's lock, and afterwards first find out whether the core is free."""
        self.k.call(self.team.acquire, self.seat.lock, microseconds, 0)
        self.stalls_seen.value = self.team.place("stalled").load_atomic()
        self.last_work.value = self.now()
        self.last_offer.value = self.last_work.value - WORKING_OFFER_NS
