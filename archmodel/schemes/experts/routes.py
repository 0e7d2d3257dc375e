"""The ways of a dispatch and of a combine: which vector is loaded, summed and stored where."""

from typing import NamedTuple

import numpy as np

from archmodel.plan import Op, PlanBuilder
from archmodel.schemes.experts.flow import Flags, Flow, Moves, Target, Times
from archmodel.workloads.experts.kernels import Exchange
from archmodel.workloads.experts.layout import DIRECT, numbered
from archmodel.workloads.experts.routing import Indices


class Places(NamedTuple):
    """Where a dispatch is to leave copies, or where a combine finds their terms."""

    copy: Indices
    address: Indices
    when: Times  # it is needed, or made
    gate: Indices | None = None  # that opens once it is made


class Sums(NamedTuple):
    """Where a GEMM is to put each copy's rows, and what counts them."""

    address: Indices
    adds: Flags  # whether there may be other terms
    awaiting: list[tuple[Target, Flags]]  # each with the copies that it awaits
    home: Target


class Routes:
    def __init__(self, plan: PlanBuilder, exchange: Exchange) -> None:
        self.plan, self.exchange, self.layout = plan, exchange, exchange.layout
        self.copies = copies = self.layout.copies
        machine = plan.machine
        self.hops = self.layout.hops(machine.nodes.gpus_per_node if machine.experts.forwards else 0)
        self.every = np.arange(len(copies.gpu))
        self.turn = (copies.gpu - copies.home) % plan.gpus
        self.is_own, self.is_direct = self.turn == 0, self.hops.relay == DIRECT
        self.at_home = exchange.tokens.address + copies.position * exchange.vector_bytes

    def buffer(self, name: str, slots: Indices) -> Indices:
        """The addresses of these slots, in a buffer that holds the highest."""
        vector_bytes = self.exchange.vector_bytes
        size_bytes = (int(slots.max(initial=0)) + 1) * vector_bytes
        return self.plan.buffer(name, size_bytes, watched=True).address + slots * vector_bytes

    def rows(self, when: Times | None = None, gate: Indices | None = None) -> Places:
        visits = self.layout.visits
        address = self.exchange.rows.address + visits.row * self.exchange.vector_bytes
        return Places(visits.copy, address, np.zeros(len(address)) if when is None else when, gate)

    def by_token(self, name: str) -> Places:
        """A buffer with one vector for each copy, which is worked through token by token."""
        when = self.copies.position / self.layout.tokens
        return Places(self.every, self.buffer(name, self.copies.slot), when)

    def extreme(self, pick: np.ufunc, places: Places) -> Times:
        """For each copy the earliest or the latest of its places, and of those that it relays."""
        when = np.empty(len(self.every))
        when[places.copy] = places.when
        pick.at(when, places.copy, places.when)
        pick.at(when, self.hops.relay[~self.is_direct], when[~self.is_direct])
        return when

    def dispatch(self, flow: Flow, places: Places, ready: Target | None, *, staged: bool) -> None:
        """A copy lands in an inbox if it is `staged`, or has several places or is passed on."""
        copies, hops, every = self.copies, self.hops, self.every
        when, entries = self.extreme(np.minimum, places), np.arange(len(places.copy))
        has_several = np.bincount(places.copy, minlength=len(every)) > 1
        stops = staged | hops.forwards | (has_several & ~self.is_own)
        inbox, entry_gpu = self.buffer("inbox", copies.slot), copies.gpu[places.copy]
        send = flow.moves(self.is_direct, copies.home, when, self.turn)
        relay = flow.moves(hops.forwards, copies.gpu, when, self.turn)
        receive = flow.moves(stops & ~hops.forwards, copies.gpu, when, self.turn)
        send.load(every, self.at_home)
        for moves in (relay, receive):
            moves.load(every, inbox)
            moves.store(places.copy, entry_gpu, places.address, ready, entries)
        carrier = np.where(self.is_direct, every, hops.relay)
        for moves, carried in ((send, self.is_direct), (relay, ~self.is_direct)):
            for stop in (relay, receive):
                at = every[carried & stop.chosen]
                moves.store(carrier[at], copies.gpu[at], inbox[at], stop, at)
            at = entries[(carried & ~stops)[places.copy]]
            moves.store(carrier[places.copy[at]], entry_gpu[at], places.address[at], ready, at)
            self._add_notes(moves, carrier, every[carried & ~self.is_own])

    def _add_notes(self, moves: Moves, carrier: Indices, sent: Indices) -> None:
        copies, note_bytes = self.copies, self.exchange.note_bytes
        notes = self.plan.buffer("notes", (int(copies.slot.max()) + 1) * note_bytes)
        address = notes.address + copies.slot[sent] * note_bytes
        moves.store(carrier[sent], copies.gpu[sent], address, note_bytes=note_bytes)

    def combine(
        self, flow: Flow, places: Places, *, staged: bool, later: Flow | None = None
    ) -> Target:
        """Each GPU sums its terms of a token and sends that back, where it is summed again.

        The last sum is part of `flow`, or else of `later`. Returns what awaits the sums at home.
        """
        copies, hops, every = self.copies, self.hops, self.every
        when, sent = self.extreme(np.maximum, places), staged | ~self.is_own
        inbox = self.buffer("inbox", numbered(hops.sender, copies.position, self.turn))
        send = flow.moves(sent & ~hops.forwards, copies.gpu, when, self.turn)
        relay = flow.moves(hops.forwards, copies.gpu, when, self.turn)
        total = self.totals(later or flow, np.zeros(len(when)) if later else when)
        arrived = flow.target(total.gpu, np.zeros_like(total.gpu)) if later else total
        near, far = every[sent & self.is_direct], every[~self.is_direct]
        for moves in (send, relay):
            moves.load(places.copy, places.address, places.gate)
            moves.store(near, copies.home[near], inbox[near], arrived, copies.token[near])
        send.store(far, hops.sender[far], inbox[far], relay, hops.relay[far])
        relay.load(hops.relay[far], inbox[far])
        total.load(copies.token[near], inbox[near])
        kept = ~sent[places.copy]
        gate = None if later or places.gate is None else places.gate[kept]
        total.load(copies.token[places.copy[kept]], places.address[kept], gate)
        return arrived

    def totals(self, flow: Flow, when: Times) -> Moves:
        """A move for each token that stores its sum, after the latest of its copies."""
        layout, tokens = self.layout, np.arange(self.layout.gpus * self.layout.tokens)
        latest = np.full(len(tokens), -1.0)
        np.maximum.at(latest, self.copies.token, when)
        home, index = np.divmod(tokens, layout.tokens)
        total = flow.moves(latest >= 0, home, latest, index)
        total.store(tokens, home, self.exchange.tokens.address + index * self.exchange.vector_bytes)
        return total

    def combine_by_adding(self, flow: Flow, rows: Places) -> Sums:
        """A copy's terms add into the last of its rows, which then adds into its sender's."""
        copies, hops, every = self.copies, self.hops, self.every
        when, address = self.extreme(np.maximum, rows), np.zeros_like(every)
        np.maximum.at(address, rows.copy, rows.address)
        address[self.is_own] = self.at_home[self.is_own]
        send = flow.moves(~self.is_own & ~hops.forwards, copies.gpu, when, self.turn)
        relay = flow.moves(hops.forwards, copies.gpu, when, self.turn)
        home = flow.target(copies.home, np.zeros_like(every))
        near, far = every[self.is_direct & ~self.is_own], every[~self.is_direct]
        for moves in (send, relay):
            moves.load(every, address)
            moves.store(near, copies.home[near], self.at_home[near], home, op=Op.UPDATE)
        into = hops.relay[far]
        send.store(far, hops.sender[far], address[into], relay, into, op=Op.UPDATE)
        awaiting = [(send, send.chosen), (relay, relay.chosen), (home, self.is_own)]
        for target, chosen in awaiting:
            target.arrivals.append(rows.copy[chosen[rows.copy]])
        return Sums(address, ~send.chosen | (np.bincount(rows.copy) > 1), awaiting, home)
