"""Allocation and queues for numbered items. Item 0 stands for none."""

from archmodel.engine.jit import I32, Arena, Rows, Struct, inline

NEVER = 1 << 62


class Lists(Struct):
    """Links the rows of one array. An item is on at most one list at a time."""

    next: Rows[I32]
    free: int
    used: int  # the highest item ever taken
    margin: int  # the most that one event may take


class Queue(Struct):
    head: I32
    tail: I32


def make_lists(arena: Arena, items: int, margin: int = 0) -> Lists:
    return Lists(next=arena.rows(I32, items + 1), margin=margin)


def make_room(arena: Arena, lists: Lists, *arrays: Rows) -> None:
    """Double `arrays`, which `lists` numbers, if the next event could exhaust them."""
    while lists.used + lists.margin >= len(lists.next):
        length = 2 * len(lists.next)
        for rows in (lists.next, *arrays):
            arena.grow(rows, length)


@inline
def is_short(lists: Lists) -> bool:
    return lists.used + lists.margin >= len(lists.next)


@inline
def take(lists: Lists) -> int:
    item = lists.free
    if item:
        lists.free = lists.next[item]
        return item
    lists.used += 1
    return lists.used


@inline
def give_back(lists: Lists, item: int) -> None:
    lists.next[item] = lists.free
    lists.free = item


@inline
def push(lists: Lists, queue: Queue, item: int) -> None:
    lists.next[item] = 0
    if queue.head:
        lists.next[queue.tail] = item
    else:
        queue.head = item
    queue.tail = item


@inline
def pop(lists: Lists, queue: Queue) -> int:
    item = queue.head
    queue.head = lists.next[item]
    return item


@inline
def remove(lists: Lists, queue: Queue, item: int) -> None:
    if queue.head == item:
        queue.head = lists.next[item]
        return
    before = queue.head
    while lists.next[before] != item:
        before = lists.next[before]
    lists.next[before] = lists.next[item]
    if queue.tail == item:
        queue.tail = before
