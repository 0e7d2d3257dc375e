"""Give each transfer a channel, and each end of a connection a thread block.

A block has one channel, sends to one peer and receives from one peer. So a fused step ties the
ends of two connections together, and a chain of fused steps needs a channel on which none of its
ties contradicts an earlier one.
"""

import itertools
from collections import ChainMap, Counter
from collections.abc import Mapping
from typing import NamedTuple

from archmodel.collectives.compiler.graph import Instruction
from archmodel.collectives.program import MAX_PEERS_PER_CHANNEL, NO_PEER, Kind
from archmodel.errors import InputError


class BlockName(NamedTuple):
    """What is known of a block. With just one of its fields, the name of a port or of a hint."""

    rank: int
    hint: int | None = None
    channel: int | None = None
    send_peer: int | None = None
    receive_peer: int | None = None

    def joined(self, other: "BlockName") -> "BlockName | None":
        """The block that is both, if there can be one."""
        fields = []
        for mine, theirs in zip(self, other, strict=True):
            if mine is not None and theirs is not None and mine != theirs:
                return None
            fields.append(theirs if mine is None else mine)
        return BlockName._make(fields)

    def aliases(self) -> list["BlockName"]:
        rank, hint, channel, send_peer, receive_peer = self
        names = (
            (hint, BlockName(rank, hint)),
            (send_peer, BlockName(rank, None, channel, send_peer)),
            (receive_peer, BlockName(rank, None, channel, None, receive_peer)),
        )
        return [name for field, name in names if field is not None]

    @property
    def peers(self) -> tuple[int, int]:
        send, receive = (NO_PEER if peer is None else peer for peer in self[3:])
        return send, receive


Tie = tuple[BlockName, ...]  # names for one block
Blocks = Mapping[BlockName, BlockName]  # from each alias to all that is known of its block


def name_of(one: Instruction, channel: int) -> BlockName:
    """What an instruction says about its own block."""
    if one.kind.sends:
        return BlockName(one.rank, one.block_hint, channel, send_peer=one.operation.receiver)
    if one.kind.receives:
        return BlockName(one.rank, one.block_hint, channel, receive_peer=one.operation.sender)
    return BlockName(one.rank, one.block_hint)


class _Placer:
    def __init__(self) -> None:
        self.blocks: dict[BlockName, BlockName] = {}
        self._peers: Counter[tuple[int, int | None, bool]] = Counter()
        self._pinned: dict[Instruction, int] = {}
        self._tied: set[Tie] = set()
        self._channels = 1

    def place_hinted(self, send: Instruction) -> None:
        """The author's blocks come first: fusion gives way to them, not they to fusion."""
        if not self._place([send]):
            raise InputError(
                f"{send.operation.line}: sendtb, recvtb and ch contradict earlier hints: a block "
                "has one channel and one peer each way, and a connection one block at each end"
            )
        self._pinned[send] = send.channel

    def place_chain(self, sends: list[Instruction]) -> None:
        """Each of `sends` but the first is fused to the receive of the one before."""
        if self._place(sends):
            return
        if len(sends) == 1:
            raise InputError(
                f"{sends[0].operation.line}: a rank has at most {MAX_PEERS_PER_CHANNEL} peers "
                "each way on a channel; use another ch"
            )
        middle = len(sends) // 2
        sends[middle - 1].partner.forward = None
        self.place_chain(sends[:middle])
        self.place_chain(sends[middle:])

    def _place(self, sends: list[Instruction]) -> bool:
        wanted = {self._pinned.get(send, send.operation.channel) for send in sends}
        fixed = [channel for channel in wanted if channel is not None]
        if len(fixed) > 1:
            return False
        for channel in fixed or range(self._channels + 1):
            if self.tie(self._ties(sends, channel)):
                for send in sends:
                    send.channel = send.partner.channel = channel
                self._channels = max(self._channels, channel + 1)
                return True
        return False

    @staticmethod
    def _ties(sends: list[Instruction], channel: int) -> list[Tie]:
        ends = [(name_of(end, channel),) for send in sends for end in (send, send.partner)]
        fused = [receive + send for receive, send in zip(ends[1::2], ends[2::2], strict=False)]
        return [ends[0], *fused, ends[-1]]

    def tie(self, ties: list[Tie]) -> bool:
        """Make all of these ties, or change nothing and return False."""
        ties = [names for names in ties if names not in self._tied]
        if not ties:
            return True
        changes: dict[BlockName, BlockName] = {}
        blocks = ChainMap(changes, self.blocks)
        for names in ties:
            block = names[0]
            for alias in (alias for name in names for alias in name.aliases()):
                if (joined := block.joined(blocks.get(alias, alias))) is None:
                    return False
                block = joined
            changes.update(dict.fromkeys(block.aliases(), block))
        added = Counter(
            (alias.rank, alias.channel, alias.send_peer is None)
            for alias in changes
            if alias.hint is None and alias not in self.blocks
        )
        if any(self._peers[key] + count > MAX_PEERS_PER_CHANNEL for key, count in added.items()):
            return False
        self._peers.update(added)
        self._tied.update(ties)
        self.blocks.update(changes)
        return True

    def economise(self, gpus: int, max_blocks: int) -> None:
        """Where a rank has too many blocks, let those that only send receive as well."""
        owned: dict[int, list[BlockName]] = {rank: [] for rank in range(gpus)}
        for block in sorted(set(self.blocks.values()), key=lambda name: block_order(name, gpus)):
            owned[block.rank].append(block)
        for blocks in owned.values():
            if len(blocks) < max_blocks:  # one more may be needed for local work
                continue
            senders = [block for block in blocks if block.receive_peer is None]
            receivers = [block for block in blocks if block.send_peer is None]
            for sender, receiver in itertools.product(senders, receivers):
                if sender.channel == receiver.channel is not None:
                    self.tie([(sender, receiver)])


def block_order(block: BlockName, gpus: int) -> tuple[int, ...]:
    """Peers count from the block's own rank, so that a symmetric program stays symmetric."""
    turned = (gpus if peer == NO_PEER else (block.rank - peer) % gpus for peer in block.peers)
    return block.hint is None, block.hint or 0, block.channel or 0, *turned


def assign(instructions: list[Instruction], gpus: int, max_blocks: int) -> Blocks:
    """Set each transfer's channel, and undo the fusions that fit on none."""
    placer = _Placer()
    sends = [one for one in instructions if one.kind is Kind.SEND]
    for send in sends:
        if send.block_hint is not None or send.partner.block_hint is not None:
            placer.place_hinted(send)
    forwarded = {one.forward for one in instructions}
    for send in sends:
        if send not in forwarded:
            chain = [send]
            while following := chain[-1].partner.forward:
                chain.append(following)
            placer.place_chain(chain)
    placer.economise(gpus, max_blocks)
    return placer.blocks
