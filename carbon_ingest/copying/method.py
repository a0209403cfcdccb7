"""Chooses how a run finds what changed. Every limit of catch-up is detected here, never assumed."""

from dataclasses import dataclass, field
from itertools import count
from typing import Literal

from carbon_ingest.copying.plan import CopyPlan
from carbon_ingest.model.checkpoint import Checkpoint
from carbon_ingest.model.item import Published
from carbon_ingest.model.names import quote
from carbon_ingest.model.relation import Relation
from carbon_ingest.origin.changes import XID_REACH


@dataclass(frozen=True)
class Method:
    """`replace` reads every row, `catch up` matches rows by position, and `merge by key` by their key."""

    kind: Literal["replace", "catch up", "merge by key"]
    why_all: str | None = None
    """Why every row is read, when the strategy would rather not."""
    horizon: int | None = None
    watermark: str | None = None
    known_leaves: frozenset[str] = field(default_factory=frozenset)


def horizon_doubt(epoch: str, horizon: int, relation: Relation, next_xid: int) -> str | None:
    """Why `xmin` may not tell which rows were written after the horizon."""
    if relation.no_positions:
        return relation.no_positions
    if epoch != relation.epoch or next_xid < horizon:
        return "the origin has been restarted, restored or replaced, so it may have reused transaction ids"
    if next_xid - horizon > XID_REACH:
        return "the origin's transaction ids have gone too far round"
    return None


def value_doubt(plan: CopyPlan, published: Published) -> str | None:
    """Why rows that were not written since might still read differently."""
    if published.checkpoint is None or published.checkpoint.reading != plan.reading:
        return "what the copy reads has changed"
    before = {column.name: column for column in published.shape.columns}
    for column in plan.shape.columns:
        old = before.get(plan.carried.get(column.name, ""))
        facts = [each and (each.origin.number, each.origin.signature, each.rule, each.policy) for each in (old, column)]
        if facts[0] != facts[1]:
            return f"the column {quote(column.name)} {'has changed its type or labels' if old else 'is new'}"
        if column.origin.prints_names:
            return f"the column {quote(column.name)} shows names, which can change while its rows do not"
    return None


def choose(plan: CopyPlan, published: Published | None, next_xid: int, *, compacted_elsewhere: bool = False) -> Method:
    options, relation = plan.definition.options, plan.relation
    if published is None or plan.target.full:
        return Method("replace")
    by_key = options.by_cursor or options.keeps_deleted
    if options.strategy == "full":
        return Method("merge by key" if by_key else "replace")
    checkpoint = published.checkpoint
    if (doubt := value_doubt(plan, published)) or checkpoint is None:
        return Method("merge by key" if options.keeps_deleted else "replace", doubt)
    doubt = horizon_doubt(checkpoint.epoch, checkpoint.horizon, relation, next_xid)
    known = frozenset(checkpoint.slots)
    if not by_key:
        if not doubt and (compacted_elsewhere or not checkpoint.has_positions):
            doubt = "the table's files no longer say where their rows are at the origin"
        return Method("replace", doubt) if doubt else Method("catch up", None, checkpoint.horizon, None, known)
    if checkpoint.epoch != relation.epoch:
        return Method("merge by key" if options.keeps_deleted else "replace", doubt)
    if not plan.shape.key and not options.keeps_deleted:
        return Method("replace", "deletes cannot be found without a key")
    if not plan.shape.key and any(leaf.identity not in known for leaf in relation.leaves):
        return Method(
            "merge by key", "a partition is new or rewritten, and without a key its rows cannot be told apart"
        )
    if not plan.is_steady:
        doubt = doubt or "its rows can come into view without being written"
    # Without a key, all the rows of one cursor value replace one another, so all of them must be fetched.
    horizon = checkpoint.horizon if not doubt and plan.shape.key else None
    watermark = checkpoint.watermark
    why_all = None if horizon or watermark else doubt or "no watermark is safe yet"
    return Method("merge by key", why_all, horizon, watermark, known)


def slots_for(relation: Relation, checkpoint: Checkpoint | None, staged: dict[str, int]) -> dict[str, int]:
    """A leaf keeps its slot. A new one never takes a slot that held rows still have."""
    taken = staged or (checkpoint.slots if checkpoint else {})
    used = set(taken.values())
    free = (slot for slot in count() if slot not in used)
    return {leaf.identity: taken[leaf.identity] if leaf.identity in taken else next(free) for leaf in relation.leaves}
